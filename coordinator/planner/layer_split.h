// Which device gets which layers.

#ifndef MOTLEY_COORDINATOR_PLANNER_LAYER_SPLIT_H_
#define MOTLEY_COORDINATOR_PLANNER_LAYER_SPLIT_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/range.h"
#include "coordinator/planner/devices.h"
#include "coordinator/planner/plan_options.h"
#include "model/architectures/model_spec.h"
#include "motley/internal/plan.pb.h"

namespace motley {

struct LayerSplit {
  // For each device, in order. Together they are the model; some may be empty.
  std::vector<Range> layers;
  // Layers that were meant for cards, and went to a CPU for lack of room.
  int spilled = 0;
};

// Follows the devices' shares if they have any, and fails if a card cannot hold
// its share. Otherwise every device that the user named gets a layer, the cards
// divide the rest by their free memory, and the CPUs take what does not fit.
// Either way the cards get no more than -ngl allows. `devices` must have a CPU.
absl::StatusOr<LayerSplit> SplitLayers(const ModelSpec& model,
                                       absl::Span<const Device> devices,
                                       const internal::Capacity& capacity,
                                       const PlanOptions& options);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_LAYER_SPLIT_H_
