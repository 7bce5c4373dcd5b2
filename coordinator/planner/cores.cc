#include "coordinator/planner/cores.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

namespace motley {
namespace {

void HoldTo(const Machine& machine, Range nodes, internal::CpuDevice& cpu) {
  for (int n = nodes.begin; n < nodes.end; ++n) {
    const std::vector<int>& cpus = machine.nodes[n].cpus;
    cpu.mutable_cpus()->Add(cpus.begin(), cpus.end());
  }
}

void Seat(const Device& device, int threads, internal::WorkerPlan& worker) {
  if (device.is_card()) return;
  worker.mutable_cpu()->set_threads(threads);
  const Machine& machine = device.offer->machine;
  if (machine.nodes.size() > 1) {
    HoldTo(machine, device.nodes, *worker.mutable_cpu());
  }
}

bool IsHosted(const internal::Plan& plan) {
  return plan.workers().rbegin()->part() == internal::WorkerPlan::EXPERTS;
}

// Whether it has work in a short step.
bool Decodes(const internal::WorkerPlan& worker) {
  return worker.part() != internal::WorkerPlan::PROMPTS;
}

void SetThreads(const Layout& layout, const ExpertHosts& hosts,
                internal::Plan& plan) {
  for (int s = 0; s < plan.stages_size(); ++s) {
    const StageLayout& stage = layout[s];
    const std::vector<int> threads = ThreadsOf(stage.devices, stage.weights);
    for (int m = 0; m < std::ssize(threads); ++m) {
      Seat(*stage.devices[m], threads[m],
           *plan.mutable_workers(plan.stages(s).members(m).worker()));
    }
  }
  if (!IsHosted(plan)) return;
  // The hosts are the plan's last workers.
  const auto count = static_cast<int>(hosts.devices.size());
  for (int h = 0; h < count; ++h) {
    const Device& host = hosts.devices[h];
    int cards = 0;
    for (const StageLayout& stage : layout) {
      cards = std::max(cards, CardsOn(host.machine, stage.devices));
    }
    Seat(host, HostThreads(hosts, h, cards),
         *plan.mutable_workers(plan.workers_size() - count + h));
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

int CardsOn(int machine, absl::Span<const Device* const> devices) {
  return static_cast<int>(std::ranges::count_if(devices, [&](const Device* d) {
    return d->is_card() && d->machine == machine;
  }));
}

double PartOfCores(absl::Span<const Device* const> devices,
                   absl::Span<const double> weights, int member) {
  double total = 0;
  for (size_t m = 0; m < devices.size(); ++m) {
    if (devices[m]->is_card()) continue;
    if (devices[m]->machine == devices[member]->machine) total += weights[m];
  }
  return weights[member] / total;
}

std::vector<int> ThreadsOf(absl::Span<const Device* const> devices,
                           absl::Span<const double> weights) {
  struct Dealt {
    double part = 0;
    int threads = 0;
  };
  std::map<int, Dealt> machines;
  std::vector<int> threads(devices.size());
  for (int m = 0; m < std::ssize(devices); ++m) {
    const Device& device = *devices[m];
    if (device.is_card()) continue;
    const int cores =
        device.offer->machine.cores - CardsOn(device.machine, devices);
    Dealt& dealt = machines[device.machine];
    dealt.part += PartOfCores(devices, weights, m);
    threads[m] = device.offer->threads.value_or(std::max(
        static_cast<int>(std::lround(dealt.part * cores)) - dealt.threads, 1));
    dealt.threads += threads[m];
  }
  return threads;
}

int HostThreads(const ExpertHosts& hosts, int host, int cards) {
  const Device& own = hosts.devices[host];
  const Machine& machine = own.offer->machine;
  int here = 0;
  int on_nodes = 0;
  for (const Device& other : hosts.devices) {
    if (other.machine != own.machine) continue;
    ++here;
    if (other.nodes == own.nodes) ++on_nodes;
  }
  // To llama.cpp's users, -t is what the experts get in all. The hosts have
  // equal work, so more threads on one would only wait.
  int threads = std::min(own.offer->threads.value_or(machine.cores),
                         machine.cores - cards) /
                here;
  if (machine.nodes.size() > 1) {
    int near_cores = 0;
    for (int n = own.nodes.begin; n < own.nodes.end; ++n) {
      near_cores += machine.nodes[n].cores;
    }
    threads = std::min(threads, near_cores / on_nodes);
  }
  return std::max(threads, 1);
}

void KeepOffSlowCores(Offers offers, internal::Plan& plan) {
  for (internal::WorkerPlan& worker : *plan.mutable_workers()) {
    const Offer& offer = offers[worker.machine()];
    if (!offer.has_slow_cores || !worker.has_cpu() ||
        !worker.cpu().cpus().empty()) {
      continue;
    }
    HoldTo(offer.machine, {0, static_cast<int>(offer.machine.nodes.size())},
           *worker.mutable_cpu());
  }
}

void ShareCores(Offers offers, const Layout& layout, const ExpertHosts& hosts,
                const PlanOptions& options, internal::Plan& plan) {
  const int stages = plan.stages_size();
  SetThreads(layout, hosts, plan);
  int lanes = stages;
  for (int machine = 0; machine < std::ssize(offers); ++machine) {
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
