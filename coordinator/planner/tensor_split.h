// All devices in one stage, each with a part of every layer.

#ifndef MOTLEY_COORDINATOR_PLANNER_TENSOR_SPLIT_H_
#define MOTLEY_COORDINATOR_PLANNER_TENSOR_SPLIT_H_

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "coordinator/planner/layout.h"
#include "coordinator/planner/plan_options.h"

namespace motley {

// Whether the options ask for it, and there are devices to divide among.
bool SplitsTensors(absl::Span<const Device> devices,
                   const PlanOptions& options);

// The parts follow the devices' shares if they have any, and otherwise their
// memory; between cards and CPUs they are equal. If there are
// only cards, a CPU stage takes the first layers as far as -ngl asks for it, or
// without shares their memory. Otherwise it fails if a card cannot hold its
// part.
absl::StatusOr<Layout> SplitTensors(const ModelSpec& model,
                                    absl::Span<const Device> devices,
                                    const ExpertHosts& hosts,
                                    const internal::Capacity& capacity,
                                    const PlanOptions& options);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_TENSOR_SPLIT_H_
