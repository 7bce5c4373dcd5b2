#include "coordinator/planner/loans.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <variant>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/units.h"
#include "coordinator/planner/budget.h"
#include "kernels/card_memory.h"

namespace motley {
namespace {

// What a core does in prefill, by docs/performance.md.
constexpr double kCoreProductsPerSecond = 25e9;
// Another card has to follow the residual stream, so its link must be so much
// faster than that of the stage's own.
constexpr double kOwnCardBonus = 2;

// What CUDA takes beside a budget, by estimate: a cuBLAS handle and graphs for
// a further seat, and 8 bytes of page table for each 4 KiB that is pinned.
constexpr int64_t kSeatBytes = 16 * kMiB;
constexpr int64_t kPinnedBytesPerByte = 512;
// With more parts a tensor, sorting the routes for each outweighs the gain.
constexpr int kMostParts = 16;

// Raises `value`, which must fit, to the largest up to `most` that does.
void Maximise(int& value, int most, absl::FunctionRef<bool()> fits) {
  int known = value;
  while (known < most) {
    value = (known + most + 1) / 2;
    if (fits()) {
      known = value;
    } else {
      most = value - 1;
    }
  }
  value = known;
}

class Lender {
 public:
  Lender(const ModelSpec& model, const ExpertHosts& hosts,
         const internal::Capacity& capacity, const PlanOptions& options,
         Layout& layout)
      : model_(model),
        hosts_(hosts),
        capacity_(capacity),
        options_(options),
        layout_(layout) {}

  // Gives the stage to the card with the fastest link that has room.
  bool Stream(StageLayout& stage, absl::Span<const Device> candidates) {
    const auto merit = [&](const Device* card) {
      return static_cast<double>(card->card->link_bytes_per_second()) *
             (stage.Has(*card) ? kOwnCardBonus : 1);
    };
    std::vector<const Device*> cards;
    for (const Device& device : candidates) {
      // A share of 0 is how -ts keeps a card free.
      const bool spared = HasShares(candidates) && device.share == 0;
      if (MayBorrow(device) && !spared) cards.push_back(&device);
    }
    std::ranges::stable_sort(cards, std::greater(), merit);
    return absl::c_any_of(
        cards, [&](const Device* card) { return StreamOn(*card, stage); });
  }

  // The stage's cards divide its layers by their spare memory.
  bool Cache(StageLayout& stage) {
    std::vector<std::pair<const Device*, int64_t>> cards;
    int64_t total = 0;
    for (const Device* card : stage.devices) {
      if (!MayBorrow(*card)) continue;
      total += cards.emplace_back(card, CacheRoom(*card)).second;
    }
    if (total == 0) return false;
    const Range hosted = HostedLayers(stage, hosts_);
    bool any = false;
    int64_t so_far = 0;
    for (int begin = hosted.begin; const auto& [card, room] : cards) {
      so_far += room;
      const int end =
          hosted.begin +
          static_cast<int>((so_far * hosted.size() + total / 2) / total);
      if (end > begin) any |= CacheOn(*card, {begin, end}, stage);
      begin = end;
    }
    return any;
  }

 private:
  const MoeSpec& MoeOf(int layer) const {
    return std::get<MoeSpec>(model_.blocks[layer].feed_forward);
  }

  int64_t ExpertBytes(int layer) const {
    const auto& [gate, up, down] = MoeOf(layer).routed;
    return gate.bytes() + up.bytes() + down.bytes();
  }

  bool MayBorrow(const Device& device) const {
    return device.is_card() &&
           std::ranges::all_of(hosts_.devices, [&](const Device& host) {
             return host.machine == device.machine;
           });
  }

  int64_t Spare(const Device& card) const {
    int64_t bytes = CardRoom(*card.card);
    int seats = 0;
    for (const StageLayout& stage : layout_.stages) {
      for (const Member& member : MembersOf(model_, stage, hosts_, capacity_)) {
        if (member.device->card != card.card) continue;
        bytes -= DeviceBytes(member.budget) + (seats++ > 0 ? kSeatBytes : 0);
        for (int l = 0; l < stage.layers.size(); ++l) {
          if (!member.share.layers[l].borrows()) continue;
          bytes -= ExpertBytes(stage.layers.begin + l) / kPinnedBytesPerByte;
        }
      }
    }
    return bytes;
  }

  int64_t CacheRoom(const Device& card) const {
    return std::clamp<int64_t>(Spare(card), 0,
                               options_.expert_cache_bytes.value_or(
                                   std::numeric_limits<int64_t>::max()));
  }

  // The step at which the hosts take as long as the link does.
  double BreakEvenRows(const Device& card, int layer) const {
    const MoeSpec& moe = MoeOf(layer);
    const WeightSource& up = moe.routed.up;
    const Offer& offer = *card.offer;
    const int cores = std::min(offer.threads.value_or(offer.machine.cores),
                               offer.machine.cores);
    const double row_seconds = 3.0 * moe.experts_per_row * up.rows() * up.cols /
                               (cores * kCoreProductsPerSecond);
    const double link_seconds = static_cast<double>(ExpertBytes(layer)) /
                                static_cast<double>(std::max<int64_t>(
                                    card.card->link_bytes_per_second(), 1));
    return std::ceil(link_seconds / row_seconds);
  }

  bool StreamOn(const Device& card, StageLayout& stage) {
    double rows = BreakEvenRows(card, stage.layers.begin);
    if (options_.stream_on != "auto") {
      rows = std::min<double>(rows, capacity_.step_rows());
    }
    if (options_.stream_rows) rows = *options_.stream_rows;
    rows = std::max<double>(rows, kDecodeRows + 1);
    if (rows > capacity_.step_rows()) return false;

    Loan& loan = stage.loans.emplace_back(Loan{.card = &card, .streams = true});
    if (options_.stream_on == "auto") {
      loan.experts_at_once = DivideRoundingUp(model_.experts(), kMostParts);
    }
    const int64_t spare = Spare(card);
    if (spare < 0) {
      stage.loans.pop_back();
      return false;
    }
    // Long parts make few launches, but most of the room is for the cache.
    const int64_t taken = spare / 2 / std::ssize(layout_.stages);
    Maximise(loan.experts_at_once, DivideRoundingUp(model_.experts(), 2),
             [&] { return Spare(card) >= spare - taken; });
    stage.stream_rows = static_cast<int>(rows);
    return true;
  }

  bool CacheOn(const Device& card, Range layers, StageLayout& stage) {
    int64_t place_bytes = 0;
    for (int layer = layers.begin; layer < layers.end; ++layer) {
      const auto& [gate, up, down] = MoeOf(layer).routed;
      for (const WeightSource* w : {&gate, &up, &down}) {
        place_bytes += CardMatrixBytes(w->type, w->rows(), w->cols);
      }
    }
    const auto most = static_cast<int>(
        std::min<int64_t>(CacheRoom(card) / place_bytes, model_.experts()));
    if (most == 0) return false;

    const std::vector<Loan> before = stage.loans;
    if (before.empty() || before.front().card->card != card.card) {
      stage.loans.push_back({.card = &card});
    }
    Loan& loan = stage.loans.size() > before.size() ? stage.loans.back()
                                                    : stage.loans.front();
    loan.cached_layers = layers;
    loan.cached_experts = 1;
    const auto fits = [&] { return Spare(card) >= 0; };
    if (!fits()) {
      stage.loans = before;
      return false;
    }
    Maximise(loan.cached_experts, most, fits);
    return true;
  }

  const ModelSpec& model_;
  const ExpertHosts& hosts_;
  const internal::Capacity& capacity_;
  const PlanOptions& options_;
  Layout& layout_;
};

}  // namespace

absl::StatusOr<std::optional<Device>> NamedStreamer(
    Offers offers, const PlanOptions& options,
    std::vector<std::string>& notices) {
  const std::string& name = options.stream_on;
  if (name == "auto" || name == "none") return std::nullopt;
  ASSIGN_OR_RETURN(const Place place, PlaceOf(name, offers, "--stream-on"));
  if (!IsDevice(place.device, "cuda")) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "--stream-on is \"%s\". Pass a card such as cuda:1, auto or none.",
        name));
  }
  ASSIGN_OR_RETURN(const std::vector<Device> devices,
                   ChooseDevices(offers, {.devices = {name}}, notices));
  if (!devices.back().is_card()) return std::nullopt;
  return devices.back();
}

void PlanLoans(const ModelSpec& model, absl::Span<const Device> streamers,
               const ExpertHosts& hosts, bool swap,
               const internal::Capacity& capacity, const PlanOptions& options,
               Layout& layout, std::vector<std::string>& notices) {
  std::vector<StageLayout*> stages;
  for (StageLayout& stage : layout.stages) {
    if (HostedLayers(stage, hosts).size() > 0) stages.push_back(&stage);
  }
  absl::string_view obstacle;
  if (stages.empty()) {
    obstacle = "no experts are on hosts; --n-cpu-moe puts them there";
  } else if (options.kernels == "reference") {
    obstacle = "the reference kernels do not lend their experts";
  } else if (swap) {
    obstacle = "the experts do not fit in RAM, so they cannot be pinned";
  }
  if (!obstacle.empty()) stages.clear();

  Lender lender(model, hosts, capacity, options, layout);
  const bool may_stream = options.stream_on != "none";
  bool streams = false;
  bool caches = false;
  for (StageLayout* stage : stages) {
    streams |= may_stream && lender.Stream(*stage, streamers);
  }
  for (StageLayout* stage : stages) caches |= lender.Cache(*stage);

  const auto ignore = [&](absl::string_view flag, absl::string_view reason) {
    notices.push_back(absl::StrFormat("Ignoring %s: %s.", flag,
                                      obstacle.empty() ? reason : obstacle));
  };
  if (!streams && may_stream &&
      (options.stream_on != "auto" || options.stream_rows)) {
    ignore(options.stream_on == "auto" ? "--stream-from" : "--stream-on",
           options.stream_rows > capacity.step_rows()
               ? "no step is that long; pass a larger -ub"
               : "it takes a card on the hosts' machine, with room for a step");
  }
  if (!caches && options.expert_cache_bytes > 0) {
    ignore("--expert-cache",
           "it takes a card on the hosts' machine, and room for an expert of "
           "each layer");
  }
}

}  // namespace motley
