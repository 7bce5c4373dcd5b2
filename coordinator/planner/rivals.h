// What else could have been planned, for `motley plan` to explain itself with.

#ifndef MOTLEY_COORDINATOR_PLANNER_RIVALS_H_
#define MOTLEY_COORDINATOR_PLANNER_RIVALS_H_

#include <string>
#include <vector>

#include "coordinator/planner/planner.h"

namespace motley {

struct Rival {
  std::string flags;  // Adding these gives it.
  Forecast forecast;
  // Such as "takes 12% longer, with 0.61 s more of transfers".
  std::string verdict;
};

// Other kinds of plan with the context of `best`, the fastest first. `best` is
// what MakePlan() makes of the other arguments.
std::vector<Rival> FindRivals(const ModelSpec& model, Offers offers,
                              const PlanOptions& options, const Planned& best);

// For a model that does not fit: the least drastic flags with which it would,
// such as "-c 65536". Empty if no flag helps.
std::vector<std::string> FindFlagsThatFit(const ModelSpec& model, Offers offers,
                                          const PlanOptions& options);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_RIVALS_H_
