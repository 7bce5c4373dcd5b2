// Bringing an agent's copy of its share up to date. Both ends hash each piece,
// and only those that differ are sent. So a first transfer, a resumed one, a
// repair and a change of plan are all the same thing; and the agent never says
// what the coordinator is to read.

#ifndef MOTLEY_COORDINATOR_HOSTS_SHARE_TRANSFER_H_
#define MOTLEY_COORDINATOR_HOSTS_SHARE_TRANSFER_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "coordinator/hosts/line.h"
#include "coordinator/hosts/pieces.h"
#include "coordinator/hosts/share_store.h"

namespace motley {

// Both return the bytes that crossed.

// Returns when the other end has all of `list`, or with that end's error.
// `on_progress` hears how many of the list's bytes it is known to have.
absl::StatusOr<int64_t> SendShare(const internal::PieceList& list,
                                  ModelFiles files, Line& line,
                                  absl::FunctionRef<void(int64_t)> on_progress);

// Tells the other end the outcome, which is `copy`'s error if it has one, and
// waits for that end to hang up.
absl::StatusOr<int64_t> ReceiveShare(const internal::PieceList& list,
                                     absl::StatusOr<ShareCopy> copy,
                                     Line& line);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_SHARE_TRANSFER_H_
