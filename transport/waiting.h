// Waiting for another process to change shared memory. Sleeping calls the
// kernel itself, because std::atomic::wait() does not cross processes.

#ifndef MOTLEY_TRANSPORT_WAITING_H_
#define MOTLEY_TRANSPORT_WAITING_H_

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdint>
#include <thread>

#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace motley {

// Returns whether `done()` came true in time. Between looks it offers the core
// to others, since the awaited thread may be one that needs it.
template <typename Predicate>
bool SpinUntil(Predicate done, absl::Duration longest) {
  for (const absl::Time end = absl::Now() + longest; !done();) {
    if (absl::Now() >= end) return false;
    std::this_thread::yield();
  }
  return true;
}

// Returns at once unless `word` is still `seen`, and may return early anyway.
inline void SleepOn(const void* word, uint32_t seen, absl::Duration longest) {
  const timespec timeout = absl::ToTimespec(std::min(longest, absl::Hours(1)));
  syscall(SYS_futex, word, FUTEX_WAIT, seen, &timeout, 0, 0);
}

inline void WakeAll(const void* word) {
  syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, 0, 0, 0);
}

// Changes `bell`, and wakes those that sleep on it.
inline void Ring(uint32_t& bell) {
  ++std::atomic_ref(bell);
  WakeAll(&bell);
}

}  // namespace motley

#endif  // MOTLEY_TRANSPORT_WAITING_H_
