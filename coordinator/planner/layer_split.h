// Which device gets which layers.

#ifndef MOTLEY_COORDINATOR_PLANNER_LAYER_SPLIT_H_
#define MOTLEY_COORDINATOR_PLANNER_LAYER_SPLIT_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "coordinator/planner/devices.h"
#include "coordinator/planner/layout.h"
#include "coordinator/planner/plan_options.h"
#include "model/architectures/model_spec.h"
#include "motley/internal/plan.pb.h"

namespace motley {

// Follows the devices' shares if they have any, and fails if a card cannot hold
// its share. Otherwise every device that the user named gets a layer, the cards
// divide the rest by their free memory, and the CPUs what does not fit by
// theirs. Either way the cards get no more than -ngl allows. `devices` must
// have a CPU.
absl::StatusOr<Layout> SplitLayers(const ModelSpec& model,
                                   absl::Span<const Device> devices,
                                   const ExpertHosts& hosts,
                                   const internal::Capacity& capacity,
                                   const PlanOptions& options);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_LAYER_SPLIT_H_
