#ifndef MOTLEY_COORDINATOR_PLANNER_CORES_H_
#define MOTLEY_COORDINATOR_PLANNER_CORES_H_

#include <vector>

#include "absl/types/span.h"
#include "coordinator/planner/layout.h"
#include "coordinator/planner/plan_options.h"
#include "motley/internal/plan.pb.h"

namespace motley {

// How many of `devices` are cards of that machine. Each spins on a core.
int CardsOn(int machine, absl::Span<const Device* const> devices);

// The CPUs among a stage's devices compute at the same time, so those on one
// machine divide its cores as they divide the work. This is the part of one.
double PartOfCores(absl::Span<const Device* const> devices,
                   absl::Span<const double> weights, int member);

// For each of a stage's devices; 0 for a card.
std::vector<int> ThreadsOf(absl::Span<const Device* const> devices,
                           absl::Span<const double> weights);

// Of one host, beside so many cards.
int HostThreads(const ExpertHosts& hosts, int host, int cards);

// Gives the CPU workers of `plan`, which follows `layout`, the threads of their
// own machines, and counts the steps that can be computed at once.
void ShareCores(Offers offers, const Layout& layout, const ExpertHosts& hosts,
                const PlanOptions& options, internal::Plan& plan);

// Holds the CPU workers that are not yet held to some cores to the fast ones.
void KeepOffSlowCores(Offers offers, internal::Plan& plan);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_CORES_H_
