// An Offer, as an agent sends it.

#ifndef MOTLEY_COORDINATOR_HOSTS_HELLO_H_
#define MOTLEY_COORDINATOR_HOSTS_HELLO_H_

#include "absl/status/statusor.h"
#include "coordinator/planner/offer.h"
#include "motley/internal/hosts.pb.h"

namespace motley {

internal::Hello ToHello(const Offer& offer);

// Fails for a name or a number that no plan could use.
absl::StatusOr<Offer> FromHello(const internal::Hello& hello);

// Whether a host's name may have it.
bool IsNameCharacter(char c);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_HELLO_H_
