#ifndef MOTLEY_COORDINATOR_PLANNER_WRITE_PLAN_H_
#define MOTLEY_COORDINATOR_PLANNER_WRITE_PLAN_H_

#include "coordinator/planner/layout.h"
#include "coordinator/planner/plan_options.h"
#include "motley/internal/plan.pb.h"

namespace motley {

// Returns the workers, expert hosts last, and the stages. ShareCores() does the
// rest.
internal::Plan WritePlan(const ModelSpec& model, const Layout& layout,
                         const ExpertHosts& hosts,
                         const internal::Capacity& capacity,
                         const PlanOptions& options);

// Gives the encoder to the card's worker, or to a CPU worker of this machine
// that has layers. If there is none, it gets a worker of its own, the last.
void SeatEncoder(const EncoderNeeds& needs, const Device& device,
                 const PlanOptions& options, internal::Plan& plan);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_WRITE_PLAN_H_
