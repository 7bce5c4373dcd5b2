// Which devices run which layers, before that is written down as a plan.

#ifndef MOTLEY_COORDINATOR_PLANNER_LAYOUT_H_
#define MOTLEY_COORDINATOR_PLANNER_LAYOUT_H_

#include <vector>

#include "base/range.h"
#include "coordinator/planner/devices.h"
#include "coordinator/planner/expert_hosts.h"
#include "model/architectures/share.h"
#include "motley/internal/plan.pb.h"

namespace motley {

struct StageLayout {
  Range layers;
  // Several divide each layer by tensor, in proportion to their weights.
  std::vector<const Device*> devices;
  std::vector<double> weights;
};

struct Layout {
  std::vector<StageLayout> stages;
  // Layers that were meant for cards, and went to a CPU for lack of room.
  int spilled = 0;
};

struct Member {
  Share share;
  internal::Budget budget;
};

// One for each of the stage's devices, and then, if any of its experts are
// hosted, one for each expert host.
std::vector<Member> MembersOf(const ModelSpec& model, const StageLayout& stage,
                              const ExpertHosts& hosts,
                              const internal::Capacity& capacity);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_LAYOUT_H_
