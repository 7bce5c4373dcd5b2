#ifndef MOTLEY_COORDINATOR_PLANNER_CORES_H_
#define MOTLEY_COORDINATOR_PLANNER_CORES_H_

#include "coordinator/planner/layout.h"
#include "coordinator/planner/plan_options.h"
#include "motley/internal/plan.pb.h"

namespace motley {

// Gives the CPU workers of `plan`, which follows `layout`, the threads of their
// own machines, and counts the steps that can be computed at once.
void ShareCores(Offers offers, const Layout& layout, const ExpertHosts& hosts,
                const PlanOptions& options, internal::Plan& plan);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_CORES_H_
