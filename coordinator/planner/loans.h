// What cards do with their spare memory while hosts have the experts: stream
// them for long prompts, and cache the most used.

#ifndef MOTLEY_COORDINATOR_PLANNER_LOANS_H_
#define MOTLEY_COORDINATOR_PLANNER_LOANS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "coordinator/planner/layout.h"
#include "coordinator/planner/plan_options.h"

namespace motley {

// The card that --stream-on names, if it names one that can be used. It need
// not be among the devices.
absl::StatusOr<std::optional<Device>> NamedStreamer(
    Offers offers, const PlanOptions& options,
    std::vector<std::string>& notices);

// Fills in the stages' loans. Any card among `streamers` may stream, if it is
// on the hosts' machine; the layout may then point at it. If the hosts `swap`,
// their memory cannot be pinned.
void PlanLoans(const ModelSpec& model, absl::Span<const Device> streamers,
               const ExpertHosts& hosts, bool swap,
               const internal::Capacity& capacity, const PlanOptions& options,
               Layout& layout, std::vector<std::string>& notices);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_LOANS_H_
