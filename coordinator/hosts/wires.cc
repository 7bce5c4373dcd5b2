#include "coordinator/hosts/wires.h"

#include <algorithm>
#include <map>
#include <utility>

namespace motley {
namespace {

// A card that gets its activations from the card before it is sent another
// message than the rest, and earlier. So it cannot share a wire with them.
void AddRings(const internal::Plan& plan, Wire wire, std::vector<Wire>& wires) {
  const auto is_card = [&](int stage, int member) {
    return plan.workers(plan.stages(stage).members(member).worker()).has_cuda();
  };
  const bool follows_card = wire.stage > 0 && is_card(wire.stage - 1, 0);
  for (const int member : std::exchange(wire.members, {})) {
    if (follows_card && is_card(wire.stage, member)) {
      wires.push_back({wire.kind, wire.stage, wire.from, wire.to, {member}});
    } else {
      wire.members.push_back(member);
    }
  }
  if (!wire.members.empty()) wires.push_back(std::move(wire));
}

}  // namespace

std::vector<Wire> WiresOf(const internal::Plan& plan) {
  using enum Wire::Kind;
  std::vector<Wire> wires;
  int sender = 0;
  for (int s = 0; s < plan.stages_size(); ++s) {
    const auto machine_of = [&](int member) {
      return plan.workers(plan.stages(s).members(member).worker()).machine();
    };
    std::map<int, std::vector<int>> members_on;
    for (int m = 0; m < plan.stages(s).members_size(); ++m) {
      members_on[machine_of(m)].push_back(m);
    }
    for (const auto& [machine, members] : members_on) {
      if (machine != sender)
        AddRings(plan, {kRing, s, sender, machine, members}, wires);
      for (const auto& [other, unused] : members_on) {
        if (other == machine) continue;
        wires.push_back({kBoard, s, machine, other, members});
      }
    }
    sender = machine_of(0);
  }
  if (sender != 0) wires.push_back({kRing, plan.stages_size(), sender, 0, {0}});
  return wires;
}

std::string NameOfMachine(const internal::Plan& plan, int machine) {
  const auto worker = std::ranges::find(plan.workers(), machine,
                                        &internal::WorkerPlan::machine);
  if (machine == 0 || worker == plan.workers().end()) return "the server";
  return "host " + worker->host();
}

}  // namespace motley
