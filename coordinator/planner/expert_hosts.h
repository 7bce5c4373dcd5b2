// The CPU workers that take routed experts off the others.

#ifndef MOTLEY_COORDINATOR_PLANNER_EXPERT_HOSTS_H_
#define MOTLEY_COORDINATOR_PLANNER_EXPERT_HOSTS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/range.h"
#include "coordinator/planner/devices.h"
#include "coordinator/planner/plan_options.h"
#include "model/architectures/model_spec.h"

namespace motley {

struct ExpertHosts {
  std::vector<Device> devices;
  int layers = 0;  // They have the experts of so many of the first layers.
  // Unless the user names hosts, a CPU worker keeps its own experts.
  bool serve_cpus = false;
};

bool HasExperts(const ModelSpec& model);

// Unless the options name them, the hosts are on the machine of the first card
// among `devices`. If there are hosts but no layers, the number is open.
absl::StatusOr<ExpertHosts> ChooseExpertHosts(
    const ModelSpec& model, Offers offers, const PlanOptions& options,
    absl::Span<const Device> devices, std::vector<std::string>& notices);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_EXPERT_HOSTS_H_
