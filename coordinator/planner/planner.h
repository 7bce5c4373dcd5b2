// Chooses the plan that is predicted to be the fastest. See docs/planning.md.

#ifndef MOTLEY_COORDINATOR_PLANNER_PLANNER_H_
#define MOTLEY_COORDINATOR_PLANNER_PLANNER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/planner/forecast.h"
#include "coordinator/planner/offer.h"
#include "coordinator/planner/plan_options.h"
#include "model/architectures/model_spec.h"
#include "motley/internal/plan.pb.h"

namespace motley {

struct Planned {
  internal::Plan plan;  // All but the model's path.
  // One sentence for each wish that was dropped or trimmed.
  std::vector<std::string> notices;
  Forecast forecast;
  // Usable cards that would not make it faster.
  std::vector<std::string> idle_cards;
};

// A pure function. It fails for an option that makes no sense anywhere, or with
// ResourceExhausted if the model does not fit; an option that merely does not
// apply here gets a notice. The first offer's cards may be left out unless
// MayUseCards(options). The plan may lack the model's drafter or its encoder,
// unless the options ask for them. Aborted means that the model would be
// markedly better off without the options' neighbours.
absl::StatusOr<Planned> MakePlan(const ModelSpec& model, Offers offers,
                                 const PlanOptions& options);

// What the plan takes of the coordinator's machine.
MemoryUse MemoryOf(const internal::Plan& plan);

// The part of MakePlan()'s checks that depends on no model and no machine.
absl::Status CheckOptions(const PlanOptions& options);

// A few lines for people: where everything is, and then what to expect of it.
std::vector<std::string> DescribePlan(const internal::Plan& plan);
std::vector<std::string> DescribeForecast(const Planned& planned);

// Such as "experts of layers 0-31".
std::string DescribeWork(const internal::WorkerPlan& worker);
// Those of DescribePlan()'s lines that are about the context, and about neither
// that nor one worker.
std::string DescribeContext(const internal::Plan& plan);
std::vector<std::string> DescribeExtras(const internal::Plan& plan);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_PLANNER_H_
