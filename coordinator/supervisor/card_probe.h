// How the coordinator learns of cards without linking CUDA.

#ifndef MOTLEY_COORDINATOR_SUPERVISOR_CARD_PROBE_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_CARD_PROBE_H_

#include <string>
#include <vector>

#include "absl/time/time.h"
#include "motley/internal/plan.pb.h"

namespace motley {

// Asks the CUDA worker. If that fails, the list is empty and has the problem.
// A machine with no driver has no cards and no problem.
internal::CardList ProbeCards();

// The card as it is now, with its index as before. If it cannot be found, it
// has a problem. No other card is touched.
internal::Card ProbeAgain(internal::Card card);

// ProbeCards(), for tests.
struct CardProbe {
  std::string program;
  bool program_is_named = false;  // By the user, who expects it to be there.
  bool has_driver = false;
  // A card that the driver has to wake up takes seconds.
  absl::Duration timeout = absl::Minutes(1);
  std::vector<std::string> variables;  // As in Invocation.
};
internal::CardList ProbeCards(const CardProbe& probe);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_CARD_PROBE_H_
