// The orders of devices that the search considers, within the user's flags.

#ifndef MOTLEY_COORDINATOR_PLANNER_LINEUPS_H_
#define MOTLEY_COORDINATOR_PLANNER_LINEUPS_H_

#include <cstdint>
#include <limits>
#include <list>
#include <vector>

#include "absl/types/span.h"
#include "coordinator/planner/devices.h"
#include "coordinator/planner/plan_options.h"

namespace motley {

// Devices that may become a stage.
struct Team {
  // How many layers the flags would like it to get. A wish gives way only to
  // lack of memory, and never to speed.
  enum class Wish : uint8_t { kAny, kSome, kFewest };

  bool Has(const Device& card) const;
  bool has_card() const;
  bool is_optional() const { return least == 0 && wish != Wish::kSome; }

  // Several divide each layer by tensor, in proportion to their weights.
  std::vector<const Device*> devices;
  std::vector<double> weights = {1};
  Wish wish = Wish::kAny;
  int least = 0;
  int most = std::numeric_limits<int>::max();
};

struct Lineups {
  std::vector<Team> teams;
  // Each lists teams in pipeline order. A plan may leave some of them out.
  std::vector<std::vector<int>> orders;
  // A CPU for each NUMA node, if a team has them.
  std::list<Device> sockets;
};

// Whether the options, or the joining of other machines, ask for all `devices`.
bool AreNamed(absl::Span<const Device> devices, const PlanOptions& options);

// Whether the options ask for it, and there are devices to divide among.
bool SplitsTensors(absl::Span<const Device> devices,
                   const PlanOptions& options);

// `devices` are as ChooseDevices() leaves them. Another card takes no plan
// away, so it cannot make the best one slower.
Lineups LineUp(int layers, absl::Span<const Device> devices,
               const PlanOptions& options);

// Whether a plan would not change if the two cards changed places.
bool AreTwins(const Device& a, const Device& b);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_LINEUPS_H_
