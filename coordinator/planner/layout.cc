#include "coordinator/planner/layout.h"

#include <algorithm>

#include "coordinator/planner/budget.h"

namespace motley {

std::vector<Member> MembersOf(const ModelSpec& model, const StageLayout& stage,
                              const ExpertHosts& hosts,
                              const internal::Capacity& capacity) {
  Division division = {.weights = stage.weights};
  if (stage.layers.begin < hosts.layers &&
      (hosts.serve_cpus ||
       std::ranges::any_of(stage.devices, &Device::is_card))) {
    division.expert_hosts = static_cast<int>(hosts.nodes.size());
    division.hosted_layers = hosts.layers;
  }
  const std::vector<Share> shares = Divide(model, stage.layers, division);
  std::vector<Member> members;
  for (int m = 0; m < std::ssize(shares); ++m) {
    const bool on_card =
        m < std::ssize(stage.devices) && stage.devices[m]->is_card();
    members.push_back(
        {shares[m], (on_card ? CardBudget : CpuBudget)(
                        TakeShare(model, stage.layers, shares[m]), stage.layers,
                        capacity, RoleOf(shares, m))});
  }
  return members;
}

}  // namespace motley
