#include "coordinator/planner/layer_split.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>

#include "absl/strings/str_format.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"

namespace motley {
namespace {

// A device, and the layers that it holds so far.
struct Seat {
  const Device* device = nullptr;
  int count = 0;
  Range layers;
  int64_t spare_bytes = 0;  // Of a card; below 0 if its layers do not fit.
  bool full = false;        // It has once had too many.
};

using Seats = std::vector<Seat*>;

double ShareOf(const Device& device) { return device.share; }
double RoomOf(const Device& device) {
  return static_cast<double>(device.is_card() ? CardRoom(*device.card)
                                              : device.memory_mib);
}

// Adds `layers` to the seats in proportion to their weights. If none has any,
// CPUs go by their memory, and cards get equal parts.
void Deal(int layers, const Seats& seats, double (*weigh)(const Device&)) {
  double total = 0;
  for (const Seat* seat : seats) total += weigh(*seat->device);
  const bool evenly = total == 0;
  if (evenly && !seats.empty() && !seats.front()->device->is_card()) {
    return Deal(layers, seats, RoomOf);
  }
  if (evenly) total = static_cast<double>(seats.size());
  double so_far = 0;
  int dealt = 0;
  for (Seat* seat : seats) {
    so_far += evenly ? 1 : weigh(*seat->device);
    const auto end = static_cast<int>(std::lround(so_far / total * layers));
    seat->count += end - dealt;
    dealt = end;
  }
}

int CountOf(const Seats& seats) {
  return std::accumulate(seats.begin(), seats.end(), 0,
                         [](int sum, Seat* seat) { return sum + seat->count; });
}

class Splitter {
 public:
  Splitter(const ModelSpec& model, absl::Span<const Device> devices,
           const ExpertHosts& hosts, const internal::Capacity& capacity)
      : model_(model),
        hosts_(hosts),
        capacity_(capacity),
        seats_(devices.size()) {
    for (Seat* seat = seats_.data(); const Device& device : devices) {
      seat->device = &device;
      all_.push_back(seat);
      (device.is_card() ? cards_ : cpus_).push_back(seat++);
    }
  }

  absl::StatusOr<Layout> ByShares(int most_on_cards) {
    Deal(model_.layers(), all_, ShareOf);
    if (CountOf(cards_) > most_on_cards) {
      for (Seat& seat : seats_) seat.count = 0;
      Deal(most_on_cards, cards_, ShareOf);
      Deal(model_.layers() - most_on_cards, cpus_, ShareOf);
    }
    if (const Seat* seat = FindOverfull()) return DoesNotFit(*seat);
    return Result(0);
  }

  Layout ByMemory(int most_on_cards, bool cards_are_named) {
    const int layers = model_.layers();
    const int cards = static_cast<int>(cards_.size());
    const int named_cpus = static_cast<int>(std::ranges::count_if(
        cpus_, [](const Seat* seat) { return seat->device->number > 0; }));
    const int wanted =
        std::min({most_on_cards, layers, std::max(layers - named_cpus, cards)});
    if (cards_are_named && wanted >= cards) {
      for (Seat* seat : cards_) seat->count = 1;
    }
    Deal(wanted - CountOf(cards_), cards_, RoomOf);
    Deal(layers - wanted, cpus_, ShareOf);

    // This ends, since a card that has given up a layer never gets another.
    while (Seat* seat = FindOverfull()) {
      seat->full = true;
      --seat->count;
      ++Taker().count;
    }
    return Result(wanted - CountOf(cards_));
  }

 private:
  // Brings all seats up to date with their counts.
  Seat* FindOverfull() {
    for (int begin = 0; Seat& seat : seats_) {
      seat.layers = {begin, begin + seat.count};
      begin += seat.count;
    }
    Seat* overfull = nullptr;
    for (Seat* seat : cards_) {
      seat->spare_bytes = CardRoom(*seat->device->card);
      if (seat->count == 0) continue;
      seat->spare_bytes -= DeviceBytes(BudgetOf(*seat));
      if (seat->spare_bytes < 0) overfull = seat;
    }
    return overfull;
  }

  // The emptiest card that may still have room, or else the emptiest CPU.
  Seat& Taker() const {
    Seat* best = nullptr;
    for (Seat* seat : cards_) {
      if (seat->full) continue;
      if (best == nullptr || seat->spare_bytes > best->spare_bytes) best = seat;
    }
    const auto load = [](const Seat* cpu) {
      return (cpu->count + 1) / RoomOf(*cpu->device);
    };
    return best != nullptr ? *best : *std::ranges::min(cpus_, {}, load);
  }

  absl::Status DoesNotFit(const Seat& seat) const {
    const internal::Budget budget = BudgetOf(seat);
    const internal::Card& card = *seat.device->card;
    return absl::ResourceExhaustedError(absl::StrFormat(
        "-ts gives layers %d-%d to %s (%s). They need %s for their weights and "
        "%s for a context of %d tokens, but it has room for %s. Give it a "
        "smaller share, or pass a smaller -c or -ngl.",
        seat.layers.begin, seat.layers.end - 1, seat.device->name, card.name(),
        FormatBytes(budget.weight_bytes()),
        FormatBytes(budget.cache_bytes() + budget.scratch_bytes()),
        capacity_.pages() * kPageTokens, FormatBytes(CardRoom(card))));
  }

  Layout Result(int spilled) const {
    Layout layout = {.spilled = spilled};
    for (const Seat& seat : seats_) {
      if (seat.count > 0) layout.stages.push_back(StageOf(seat));
    }
    return layout;
  }

  static StageLayout StageOf(const Seat& seat) {
    return {seat.layers, {seat.device}, {1}};
  }
  internal::Budget BudgetOf(const Seat& seat) const {
    return MembersOf(model_, StageOf(seat), hosts_, capacity_).front().budget;
  }

  const ModelSpec& model_;
  const ExpertHosts& hosts_;
  const internal::Capacity& capacity_;
  std::vector<Seat> seats_;
  Seats all_, cards_, cpus_;
};

}  // namespace

absl::StatusOr<Layout> SplitLayers(const ModelSpec& model,
                                   absl::Span<const Device> devices,
                                   const ExpertHosts& hosts,
                                   const internal::Capacity& capacity,
                                   const PlanOptions& options) {
  const int most_on_cards =
      std::max(options.gpu_layers.value_or(model.layers() + 1) - 1, 0);
  Splitter splitter(model, devices, hosts, capacity);
  if (HasShares(devices) || std::ranges::none_of(devices, &Device::is_card)) {
    return splitter.ByShares(most_on_cards);
  }
  return splitter.ByMemory(most_on_cards, !options.devices.empty());
}

}  // namespace motley
