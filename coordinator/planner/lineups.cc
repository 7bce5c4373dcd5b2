#include "coordinator/planner/lineups.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "coordinator/planner/budget.h"
#include "coordinator/planner/cost_model.h"

namespace motley {
namespace {

using Devices = std::vector<const Device*>;
using Order = std::vector<int>;
using Weigh = double (*)(const Device&);
using Wish = Team::Wish;

// Groups multiply the orders. Eight cards make at most half as many as this.
constexpr size_t kMostOrders = 512;

double ShareOf(const Device& device) { return device.share; }
double Equally(const Device& /*device*/) { return 1; }
double RoomOf(const Device& device) {
  if (device.is_card()) return static_cast<double>(CardRoom(*device.card));
  return static_cast<double>(std::max<int64_t>(
      device.offer->machine.memory_bytes / device.sharers, 1));
}
double SpeedOf(const Device& device) {
  if (device.is_card()) return CardPace(device).bytes;
  const Offer& offer = *device.offer;
  return CpuPace(device, offer.threads.value_or(offer.machine.cores), 1).bytes;
}

// In sixteenths, so that like cards get like parts although a desktop takes a
// little of one.
std::vector<double> WeightsOf(const Devices& devices, Weigh weigh) {
  std::vector<double> weights;
  for (const Device* device : devices) weights.push_back(weigh(*device));
  if (weigh == ShareOf) return weights;
  const double most = std::ranges::max(weights);
  for (double& weight : weights) {
    weight = std::max(std::round(16 * weight / most), 1.0);
  }
  return weights;
}

// Adds `layers` to the least that the teams get, by their devices' shares or,
// if they have none, by their memory.
void Deal(int layers, const std::vector<Team*>& teams) {
  const auto has_share = [](const Team* t) { return t->devices[0]->share > 0; };
  const Weigh weigh = absl::c_any_of(teams, has_share) ? ShareOf : RoomOf;
  double total = 0;
  for (const Team* team : teams) total += weigh(*team->devices[0]);
  double so_far = 0;
  int dealt = 0;
  for (Team* team : teams) {
    so_far += weigh(*team->devices[0]);
    const auto end = static_cast<int>(std::lround(so_far / total * layers));
    team->least = end - dealt;
    dealt = end;
  }
}

// Those that the user's tensor split is among.
Devices Gather(absl::Span<const Device> devices) {
  Devices gathered;
  for (const Device& device : devices) {
    if (device.number == 0 || (HasShares(devices) && device.share == 0)) {
      continue;
    }
    gathered.push_back(&device);
  }
  return gathered;
}

// Links count by their power of two, since their measurements vary.
auto KindOf(const Device* card) {
  return std::tuple(
      -std::lround(std::log2(card->link_bytes_per_second / 1.5e9)),
      card->card->sm(), card->card->name(), -card->card->total_bytes());
}

class Builder {
 public:
  Builder(int layers, absl::Span<const Device> devices,
          const PlanOptions& options)
      : layers_(layers),
        most_on_cards_(
            std::clamp(options.gpu_layers.value_or(layers + 1) - 1, 0, layers)),
        devices_(devices),
        options_(options) {}

  Lineups Build() && {
    if (SplitsTensors(devices_, options_)) {
      ByTensor();
    } else if (AreNamed(devices_, options_)) {
      AsNamed();
    } else {
      Freely();
    }
    return std::move(lineups_);
  }

 private:
  int Add(Team team) {
    if (options_.spread && team.has_card()) team.wish = Wish::kSome;
    const auto same = absl::c_find_if(lineups_.teams, [&](const Team& other) {
      return other.devices == team.devices && other.weights == team.weights;
    });
    const auto index = static_cast<int>(same - lineups_.teams.begin());
    if (same == lineups_.teams.end()) lineups_.teams.push_back(std::move(team));
    return index;
  }

  void AddOrder(Order order) {
    if (absl::c_linear_search(lineups_.orders, order)) return;
    lineups_.orders.push_back(std::move(order));
  }

  // The CPU that nobody asked for.
  int AddReserve(Wish wish) {
    return Add({.devices = {devices_.data()},
                .wish = wish,
                .least = layers_ - most_on_cards_});
  }

  void ByTensor() {
    Order order;
    if (devices_.front().number == 0) {
      order.push_back(AddReserve(Wish::kFewest));
      Team& reserve = lineups_.teams.back();
      if (HasShares(devices_)) reserve.most = reserve.least;
    }
    const Devices members = Gather(devices_);
    order.emplace_back();
    for (const Weigh weigh : {Equally, SpeedOf, RoomOf}) {
      order.back() = Add(
          {.devices = members,
           .weights = WeightsOf(members, HasShares(devices_) ? ShareOf : weigh),
           .least = 1});
      AddOrder(order);
    }
  }

  void AsNamed() {
    Order order;
    for (const Device& device : devices_) {
      order.push_back(
          Add({.devices = {&device},
               .wish = device.number > 0 ? Wish::kSome : Wish::kFewest}));
    }
    AddOrder(order);
    std::vector<Team*> all;
    std::vector<Team*> cards;
    std::vector<Team*> cpus;
    for (Team& team : lineups_.teams) {
      all.push_back(&team);
      (team.has_card() ? cards : cpus).push_back(&team);
    }
    if (!HasShares(devices_)) return Deal(layers_ - most_on_cards_, cpus);

    Deal(layers_, all);
    int on_cards = 0;
    for (const Team* card : cards) on_cards += card->least;
    if (on_cards > most_on_cards_) {
      Deal(most_on_cards_, cards);
      Deal(layers_ - most_on_cards_, cpus);
    }
    for (Team* team : all) team->most = team->least;
  }

  void Freely() {
    // A flag about cards shows that the user wants them used.
    const bool wants_cards = options_.gpu_layers || options_.hosted_layers ||
                             options_.split_mode != "auto" ||
                             !options_.expert_hosts.empty() || options_.spread;
    reserve_ = AddReserve(wants_cards ? Wish::kFewest : Wish::kAny);
    for (const Device& card : devices_.subspan(1)) cards_.push_back(&card);
    // Hosts have the first layers' experts, so those go to the widest links.
    std::ranges::stable_sort(cards_, {}, KindOf);
    GroupFrom(0, {reserve_});
    if (options_.split_mode != "auto") return;
    if (!options_.spread || cards_.size() == 2) AddPairs();
    if (!wants_cards) AddSockets();
  }

  // Adds the cards from `first` on: singly, and with cards of one kind in any
  // number of equal groups.
  void GroupFrom(size_t first, const Order& so_far) {
    if (lineups_.orders.size() >= kMostOrders) return;
    if (first == cards_.size()) return AddWithEachHead(so_far);
    const auto count = static_cast<size_t>(
        std::ranges::count(cards_, KindOf(cards_[first]), KindOf));
    const size_t largest = options_.split_mode == "auto" ? count : 1;
    for (size_t size = 1; size <= largest; ++size) {
      for (size_t groups = 1; groups <= (size > 1 ? count / size : 1);
           ++groups) {
        Order order = so_far;
        for (size_t c = 0; c < count;) {
          const size_t members = c < groups * size ? size : 1;
          const Device* const* own = &cards_[first + c];
          order.push_back(Add(
              {Devices(own, own + members), std::vector<double>(members, 1)}));
          c += members;
        }
        GroupFrom(first + count, order);
      }
    }
  }

  void AddPairs() {
    for (auto b = cards_.begin(); b != cards_.end(); ++b) {
      for (auto a = cards_.begin(); a != b; ++a) {
        if (lineups_.orders.size() >= kMostOrders) return;
        // Twins would only repeat a pair.
        if (KindOf(*a) == KindOf(*b) || AreTwins(**b, **(b - 1)) ||
            (a != cards_.begin() && AreTwins(**a, **(a - 1)))) {
          continue;
        }
        const Devices pair = {*a, *b};
        for (const Weigh weigh : {SpeedOf, RoomOf}) {
          AddWithEachHead({reserve_, Add({pair, WeightsOf(pair, weigh)})});
        }
      }
    }
  }

  // A worker on each node reads only its own memory.
  void AddSockets() {
    const Device& cpu = devices_.front();
    const std::vector<Machine::Node>& nodes = cpu.offer->machine.nodes;
    if (nodes.size() < 2 || cpu.offer->threads ||
        cpu.offer->machine.cores < std::ssize(nodes)) {
      return;
    }
    Team team = {.weights = {}};
    for (int n = 0; n < std::ssize(nodes); ++n) {
      Device& socket = lineups_.sockets.emplace_back(cpu);
      socket.name = absl::StrCat("cpu:", n);
      socket.nodes = {n, n + 1};
      team.devices.push_back(&socket);
      team.weights.push_back(nodes[n].cores);
    }
    AddOrder({Add(std::move(team))});
  }

  // Activations go through the host, so all that the order of the stages
  // decides is who has the head.
  void AddWithEachHead(const Order& order) {
    AddOrder(order);
    for (size_t head = 0; head + 1 < order.size(); ++head) {
      const Team& team = lineups_.teams[order[head]];
      const Team& next = lineups_.teams[order[head + 1]];
      const auto twins = [](const Device* a, const Device* b) {
        return AreTwins(*a, *b);
      };
      if (team.wish == Wish::kFewest ||
          std::ranges::equal(team.devices, next.devices, twins)) {
        continue;
      }
      Order moved = order;
      std::rotate(&moved[head], &moved[head + 1], moved.data() + moved.size());
      AddOrder(std::move(moved));
    }
  }

  const int layers_;
  const int most_on_cards_;
  const absl::Span<const Device> devices_;
  const PlanOptions& options_;
  Lineups lineups_;
  int reserve_ = 0;
  Devices cards_;
};

}  // namespace

bool Team::Has(const Device& card) const {
  return std::ranges::count(devices, card.card, &Device::card) > 0;
}

bool Team::has_card() const {
  return std::ranges::any_of(devices, &Device::is_card);
}

bool AreNamed(absl::Span<const Device> devices, const PlanOptions& options) {
  return !options.devices.empty() || options.transport == "nccl" ||
         HasShares(devices) || devices.front().number > 0 ||
         std::ranges::any_of(devices, &Device::machine);
}

bool SplitsTensors(absl::Span<const Device> devices,
                   const PlanOptions& options) {
  return options.splits_tensors() && Gather(devices).size() > 1;
}

Lineups LineUp(int layers, absl::Span<const Device> devices,
               const PlanOptions& options) {
  return Builder(layers, devices, options).Build();
}

bool AreTwins(const Device& a, const Device& b) {
  return a.is_card() && b.is_card() && a.machine == b.machine &&
         a.rates == b.rates && CardRoom(*a.card) == CardRoom(*b.card) &&
         a.link_bytes_per_second == b.link_bytes_per_second;
}

}  // namespace motley
