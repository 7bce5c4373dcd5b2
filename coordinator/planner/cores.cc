#include "coordinator/planner/cores.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace motley {
namespace {

// The CPUs among a stage's devices compute at the same time, so they divide the
// cores as they divide the work.
void DivideCores(int cores, const StageLayout& layout,
                 const internal::Stage& stage, internal::Plan& plan) {
  double total = 0;
  for (size_t m = 0; m < layout.devices.size(); ++m) {
    if (!layout.devices[m]->is_card()) total += layout.weights[m];
  }
  double so_far = 0;
  int64_t dealt = 0;
  for (int m = 0; m < std::ssize(layout.devices); ++m) {
    if (layout.devices[m]->is_card()) continue;
    so_far += layout.weights[m];
    const int64_t threads =
        std::max<int64_t>(std::lround(so_far / total * cores) - dealt, 1);
    plan.mutable_workers(stage.members(m).worker())
        ->mutable_cpu()
        ->set_threads(static_cast<int>(threads));
    dealt += threads;
  }
}

// The hosts are the plan's last workers. They divide `cores`.
void SeatHosts(const Machine& machine, const ExpertHosts& hosts, int cores,
               internal::Plan& plan) {
  const int count = static_cast<int>(hosts.nodes.size());
  for (int h = 0; h < count; ++h) {
    internal::CpuDevice& cpu =
        *plan.mutable_workers(plan.workers_size() - count + h)->mutable_cpu();
    // They have equal work, so more threads on one would only wait.
    int threads = cores / count;
    if (machine.nodes.size() > 1) {
      const Range own = hosts.nodes[h];
      int near_cores = 0;
      for (int n = own.begin; n < own.end; ++n) {
        const Machine::Node& node = machine.nodes[n];
        cpu.mutable_cpus()->Add(node.cpus.begin(), node.cpus.end());
        near_cores += node.cores;
      }
      threads = std::min<int>(
          threads, near_cores / std::ranges::count(hosts.nodes, own));
    }
    cpu.set_threads(std::max(threads, 1));
  }
}

}  // namespace

void ShareCores(const Machine& machine, const Layout& layout,
                const ExpertHosts& hosts, const PlanOptions& options,
                internal::Plan& plan) {
  auto& workers = *plan.mutable_workers();
  const bool hosted = workers.rbegin()->part() == internal::WorkerPlan::EXPERTS;
  // A card's worker spins while it waits for the card, and those of one stage
  // do so at once.
  int cards = 0;
  for (int s = 0; s < plan.stages_size(); ++s) {
    const StageLayout& stage = layout.stages[s];
    const auto own = static_cast<int>(
        std::ranges::count_if(stage.devices, &Device::is_card));
    DivideCores(machine.cores - own, stage, plan.stages(s), plan);
    cards = std::max(cards, own);
  }
  for (internal::WorkerPlan& worker : workers) {
    if (worker.has_cpu() && options.threads) {
      worker.mutable_cpu()->set_threads(*options.threads);
    }
  }
  // To llama.cpp's users, -t is what the experts get in all.
  if (hosted) {
    SeatHosts(machine, hosts,
              std::min(options.threads.value_or(machine.cores),
                       machine.cores - cards),
              plan);
  }

  // Members of a stage that has too few cores sleep while they wait.
  std::vector<internal::CpuDevice*> leaders;
  int leader_threads = 0;
  for (const internal::Stage& stage : plan.stages()) {
    int threads = 0;
    for (const internal::StageMember& member : stage.members()) {
      threads += std::max(workers[member.worker()].cpu().threads(), 1);
    }
    for (const internal::StageMember& member : stage.members()) {
      internal::WorkerPlan& worker = workers[member.worker()];
      if (!worker.has_cpu()) continue;
      worker.mutable_cpu()->set_spins(threads <= machine.cores);
      if (&member != &stage.members(0)) continue;
      leaders.push_back(worker.mutable_cpu());
      leader_threads += worker.cpu().threads();
    }
  }

  const int stages = plan.stages_size();
  const int cpu_stages = static_cast<int>(leaders.size());
  const bool take_turns = cpu_stages > 1 && leader_threads > machine.cores;
  for (internal::CpuDevice* cpu : leaders) {
    cpu->set_takes_turns(take_turns);
    if (take_turns) cpu->set_spins(false);
  }
  if (hosted && stages > 1) {
    // The stages share the hosts' cores, and those are the slowest part.
    plan.set_lanes(1);
    plan.set_max_steps_in_flight(1);
    return;
  }
  plan.set_lanes(take_turns ? stages - cpu_stages + 1 : stages);
  plan.set_max_steps_in_flight(
      std::clamp(options.batch_tokens / plan.capacity().step_rows(),
                 plan.lanes(), stages + 1));
}

}  // namespace motley
