// The speed that no kernel could beat, for `motley bench` to compare with.

#ifndef MOTLEY_COORDINATOR_PLANNER_CEILING_H_
#define MOTLEY_COORDINATOR_PLANNER_CEILING_H_

#include <optional>

#include "coordinator/planner/cost_model.h"
#include "model/architectures/model_spec.h"
#include "motley/internal/plan.pb.h"
#include "topology/topology.h"

namespace motley {

// Rows a second in steps of that shape, if each part of a layer took only the
// longer of reading its bytes and multiplying its weights, at the rates of
// `topology`, and links took no time. All CPU workers share all nodes. Nothing
// if that depends on the text, as with drafts and borrowed experts, or if a
// device's rates were not measured.
std::optional<double> CeilingOf(const ModelSpec& model,
                                const internal::Plan& plan,
                                const Topology& topology, StepShape shape);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_CEILING_H_
