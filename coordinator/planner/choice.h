// Making a model fit: the sizes, the layout, and which wishes have to give.

#ifndef MOTLEY_COORDINATOR_PLANNER_CHOICE_H_
#define MOTLEY_COORDINATOR_PLANNER_CHOICE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "coordinator/planner/layout.h"
#include "coordinator/planner/plan_options.h"
#include "motley/internal/plan.pb.h"

namespace motley {

inline constexpr int kMaxContext = 1 << 24;
inline constexpr int kDefaultStepRows = 512;

struct Choice {
  internal::Plan plan;  // As WritePlan() leaves it.
  Layout layout;
};

// Settings that were found for another engine or machine should not stop the
// server. So where they do not fit it drops the devices' shares, gives the
// hosts more layers, or splits by layer, each with a notice.
absl::StatusOr<Choice> Choose(const ModelSpec& model, Offers offers,
                              absl::Span<Device> devices, ExpertHosts& hosts,
                              PlanOptions options,
                              std::vector<std::string>& notices);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_CHOICE_H_
