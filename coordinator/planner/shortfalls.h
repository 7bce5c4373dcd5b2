// Telling the user where a plan falls short of the flags or of the memory.

#ifndef MOTLEY_COORDINATOR_PLANNER_SHORTFALLS_H_
#define MOTLEY_COORDINATOR_PLANNER_SHORTFALLS_H_

#include <cstdint>
#include <string>

#include "coordinator/planner/planner.h"
#include "coordinator/planner/search.h"

namespace motley {

struct Outcome {
  const ModelSpec& model;
  absl::Span<const Device> devices;
  const ExpertHosts& hosts;  // With the layers that the flags asked for.
  const PlanOptions& options;
  const Solution& solution;
  int spilled = 0;  // Layers that are on CPUs although no flag put them there.
};

// Adds to the notices and the idle cards of `planned`, which follows `outcome`.
void NoteShortfalls(const Outcome& outcome, Planned& planned);

// What the card with the least room to spare in `layout` needs, and the remedy.
std::string DescribeFullestCard(const ModelSpec& model, const Layout& layout,
                                const ExpertHosts& hosts,
                                const internal::Capacity& capacity);

// By how much the plan exceeds the machine's RAM; below 0 if it does not.
int64_t RamShortfall(const internal::Plan& plan, const Offer& offer);

// The same in words, with the remedy.
std::string DescribeRamShortfall(const internal::Plan& plan,
                                 const Offer& offer);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_SHORTFALLS_H_
