#ifndef MOTLEY_COORDINATOR_ENGINE_WAITING_H_
#define MOTLEY_COORDINATOR_ENGINE_WAITING_H_

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace motley {

// Asked several times a second, during long work, whether its client is there.
using Wanted = absl::FunctionRef<bool()>;

inline absl::Status UnwantedError() {
  return absl::CancelledError("The request was broken off.");
}

// Waits until `done` holds or `deadline` has passed, and releases `mutex`
// meanwhile. Cancelled if `wanted`, which is asked at least once, says no.
inline absl::Status AwaitWhileWanted(
    absl::Mutex& mutex, absl::FunctionRef<bool()> done, Wanted wanted,
    absl::Time deadline = absl::InfiniteFuture())
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
  constexpr absl::Duration kInterval = absl::Milliseconds(100);
  do {
    mutex.Unlock();
    const bool go_on = wanted();
    mutex.Lock();
    if (!go_on) return UnwantedError();
  } while (
      !mutex.AwaitWithDeadline(absl::Condition(&done),
                               std::min(deadline, absl::Now() + kInterval)) &&
      absl::Now() < deadline);
  return absl::OkStatus();
}

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_ENGINE_WAITING_H_
