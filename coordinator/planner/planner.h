#ifndef MOTLEY_COORDINATOR_PLANNER_PLANNER_H_
#define MOTLEY_COORDINATOR_PLANNER_PLANNER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/machine.h"
#include "coordinator/planner/offer.h"
#include "coordinator/planner/plan_options.h"
#include "model/architectures/model_spec.h"
#include "motley/internal/plan.pb.h"

namespace motley {

struct Planned {
  internal::Plan plan;  // All but the model's path.
  // One sentence for each wish that was dropped or trimmed.
  std::vector<std::string> notices;
};

// A pure function. It fails for an option that makes no sense anywhere, or if
// the model does not fit; one that merely does not apply here gets a notice.
// `cards` may be left empty unless MayUseCards(options). `others` are the
// machines that have joined, from machine 1 on.
absl::StatusOr<Planned> MakePlan(const ModelSpec& model, const Machine& machine,
                                 const internal::CardList& cards,
                                 const PlanOptions& options,
                                 Offers others = {});

// The part of MakePlan()'s checks that depends on no model and no machine.
absl::Status CheckOptions(const PlanOptions& options);

// A few lines for people.
std::vector<std::string> DescribePlan(const internal::Plan& plan);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_PLANNER_H_
