// The machines that a plan may use, and how the options name their devices.

#ifndef MOTLEY_COORDINATOR_PLANNER_OFFER_H_
#define MOTLEY_COORDINATOR_PLANNER_OFFER_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "base/machine.h"
#include "motley/internal/plan.pb.h"
#include "topology/topology.h"

namespace motley {

// What one machine has, and lends.
struct Offer {
  // "cuda:0" here is "box/cuda:0" to the user, if this is the host "box".
  std::string NameOf(absl::string_view device) const;
  // `device` is "cpu", or such as "cuda:0".
  bool Lends(absl::string_view device) const;

  std::string host;  // Empty for the coordinator's machine.
  Machine machine;
  internal::CardList cards;
  // Its own --devices, spelled as Lends() takes them, and its own -t.
  std::vector<std::string> devices;
  std::optional<int> threads;
  // Its rates, as far as they are known. Its nodes are those of `machine`.
  Topology topology;
  // Whether it has more cores than `machine` lists, which are slower.
  bool has_slow_cores = false;
};

// The machine with `cards`, which are matched to the topology's by UUID. Of a
// hybrid CPU it offers only the fastest cores, unless `threads` are more.
Offer OfferOf(Topology topology, internal::CardList cards,
              std::optional<int> threads);

// The same for a machine that is not at hand. Its cards are taken to be empty,
// but for what CUDA takes of them.
Offer ImaginedOffer(Topology topology, std::optional<int> threads);

// Gives a topology that has no nodes those of the machine, with guessed rates.
void EstimateNodes(Offer& offer);

// Each at the index that is its WorkerPlan::machine, so the coordinator's is
// the first.
using Offers = absl::Span<const Offer>;

// A device on a machine.
struct Place {
  int machine = 0;
  std::string device;  // Empty for the machine as a whole.
};

// Reads an entry of `flag`: DEVICE, HOST/DEVICE or HOST. Only the host is
// checked.
absl::StatusOr<Place> PlaceOf(absl::string_view entry, Offers offers,
                              absl::string_view flag);

// Such as "cuda:1": its name on its own machine.
std::string NameOfCard(const internal::Card& card);

// Whether `name` is `kind`, alone or with a number: "cpu", "cuda:1", "CUDA1".
bool IsDevice(absl::string_view name, absl::string_view kind);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_OFFER_H_
