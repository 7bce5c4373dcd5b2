#include "coordinator/planner/cores.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace motley {
namespace {

// The CPUs among a stage's devices compute at the same time, so those on one
// machine divide its cores as they divide the work.
void DivideCores(int machine, int cores, const StageLayout& layout,
                 const internal::Stage& stage, internal::Plan& plan) {
  const auto counts = [&](int m) {
    return !layout.devices[m]->is_card() &&
           layout.devices[m]->machine == machine;
  };
  double total = 0;
  for (int m = 0; m < std::ssize(layout.devices); ++m) {
    if (counts(m)) total += layout.weights[m];
  }
  double so_far = 0;
  int64_t dealt = 0;
  for (int m = 0; m < std::ssize(layout.devices); ++m) {
    if (!counts(m)) continue;
    so_far += layout.weights[m];
    const int64_t threads =
        std::max<int64_t>(std::lround(so_far / total * cores) - dealt, 1);
    plan.mutable_workers(stage.members(m).worker())
        ->mutable_cpu()
        ->set_threads(static_cast<int>(threads));
    dealt += threads;
  }
}

// The hosts are the plan's last workers. Those on the machine divide `cores`.
void SeatHosts(int index, const Machine& machine, const ExpertHosts& hosts,
               int cores, internal::Plan& plan) {
  const int count = static_cast<int>(hosts.nodes.size());
  std::vector<Range> here;
  for (int h = 0; h < count; ++h) {
    if (hosts.devices[h].machine == index) here.push_back(hosts.nodes[h]);
  }
  for (int h = 0; h < count; ++h) {
    if (hosts.devices[h].machine != index) continue;
    internal::CpuDevice& cpu =
        *plan.mutable_workers(plan.workers_size() - count + h)->mutable_cpu();
    // They have equal work, so more threads on one would only wait.
    int threads = cores / static_cast<int>(here.size());
    if (machine.nodes.size() > 1) {
      const Range own = hosts.nodes[h];
      int near_cores = 0;
      for (int n = own.begin; n < own.end; ++n) {
        const Machine::Node& node = machine.nodes[n];
        cpu.mutable_cpus()->Add(node.cpus.begin(), node.cpus.end());
        near_cores += node.cores;
      }
      threads =
          std::min<int>(threads, near_cores / std::ranges::count(here, own));
    }
    cpu.set_threads(std::max(threads, 1));
  }
}

bool IsHosted(const internal::Plan& plan) {
  return plan.workers().rbegin()->part() == internal::WorkerPlan::EXPERTS;
}

// Whether it has work in a short step.
bool Decodes(const internal::WorkerPlan& worker) {
  return worker.part() != internal::WorkerPlan::PROMPTS;
}

void SetThreads(int machine, const Offer& offer, const Layout& layout,
                const ExpertHosts& hosts, internal::Plan& plan) {
  const int cores = offer.machine.cores;
  const auto is_own_card = [&](const internal::StageMember& member) {
    const internal::WorkerPlan& worker = plan.workers(member.worker());
    return worker.has_cuda() && worker.machine() == machine && Decodes(worker);
  };
  // A card's worker spins while it waits for the card, and those of one stage
  // do so at once. One that only reads prompts sleeps.
  int cards = 0;
  for (int s = 0; s < plan.stages_size(); ++s) {
    const StageLayout& stage = layout.stages[s];
    const auto own = static_cast<int>(
        std::ranges::count_if(plan.stages(s).members(), is_own_card));
    DivideCores(machine, cores - own, stage, plan.stages(s), plan);
    cards = std::max(cards, own);
  }
  for (internal::WorkerPlan& worker : *plan.mutable_workers()) {
    if (worker.has_cpu() && worker.machine() == machine && offer.threads) {
      worker.mutable_cpu()->set_threads(*offer.threads);
    }
  }
  // To llama.cpp's users, -t is what the experts get in all.
  if (IsHosted(plan)) {
    SeatHosts(machine, offer.machine, hosts,
              std::min(offer.threads.value_or(cores), cores - cards), plan);
  }
}

// Decides who spins and who takes turns. Returns the lanes that the turns cost.
int SetWaiting(int machine, int cores, internal::Plan& plan) {
  auto& workers = *plan.mutable_workers();
  std::vector<internal::CpuDevice*> leaders;
  int leader_threads = 0;
  for (const internal::Stage& stage : plan.stages()) {
    // Members of a stage that has too few cores sleep while they wait. So do
    // those that wait for another machine, since the relay needs a core.
    int threads = 0;
    bool relayed = false;
    for (const internal::StageMember& member : stage.members()) {
      const internal::WorkerPlan& worker = workers[member.worker()];
      if (Decodes(worker)) threads += std::max(worker.cpu().threads(), 1);
      relayed |= worker.machine() != machine;
    }
    for (const internal::StageMember& member : stage.members()) {
      internal::WorkerPlan& worker = workers[member.worker()];
      if (!worker.has_cpu() || worker.machine() != machine) continue;
      worker.mutable_cpu()->set_spins(!relayed && threads <= cores);
      if (&member != &stage.members(0)) continue;
      leaders.push_back(worker.mutable_cpu());
      leader_threads += worker.cpu().threads();
    }
  }

  if (leaders.size() < 2 || leader_threads <= cores) return 0;
  for (internal::CpuDevice* cpu : leaders) {
    cpu->set_takes_turns(true);
    cpu->set_spins(false);
  }
  return static_cast<int>(leaders.size()) - 1;
}

}  // namespace

void ShareCores(Offers offers, const Layout& layout, const ExpertHosts& hosts,
                const PlanOptions& options, internal::Plan& plan) {
  const int stages = plan.stages_size();
  int lanes = stages;
  for (int machine = 0; machine < std::ssize(offers); ++machine) {
    SetThreads(machine, offers[machine], layout, hosts, plan);
    lanes -= SetWaiting(machine, offers[machine].machine.cores, plan);
  }
  if (IsHosted(plan) && stages > 1) {
    // The stages share the hosts' cores, and those are the slowest part.
    plan.set_lanes(1);
    plan.set_max_steps_in_flight(1);
    return;
  }
  plan.set_lanes(lanes);
  plan.set_max_steps_in_flight(std::clamp(
      options.batch_tokens / plan.capacity().step_rows(), lanes, stages + 1));
}

}  // namespace motley
