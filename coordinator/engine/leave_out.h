// How the planner is made to do without what has failed.

#ifndef MOTLEY_COORDINATOR_ENGINE_LEAVE_OUT_H_
#define MOTLEY_COORDINATOR_ENGINE_LEAVE_OUT_H_

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "coordinator/engine/ledger.h"
#include "coordinator/planner/planner.h"

namespace motley {

Component DeviceOf(const internal::WorkerPlan& worker);
Component CardOf(const Offer& offer, int machine, const internal::Card& card);
Component HostOf(const Offer& offer, int machine);
Component TheEncoder();

// MakePlan() on the rest, whatever the options name. Flags that were written
// for all the devices, such as -ts, give way. A pure function.
absl::StatusOr<Planned> MakePlanWithout(absl::Span<const Absence> absences,
                                        ModelSpec model,
                                        std::vector<Offer> offers,
                                        PlanOptions options);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_ENGINE_LEAVE_OUT_H_
