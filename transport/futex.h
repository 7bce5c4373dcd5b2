// Sleeping on a word in shared memory. This calls the kernel itself, because
// std::atomic::wait() does not cross processes.

#ifndef MOTLEY_TRANSPORT_FUTEX_H_
#define MOTLEY_TRANSPORT_FUTEX_H_

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdint>

#include "absl/time/time.h"

namespace motley {

// Returns at once unless `word` is still `seen`, and may return early anyway.
inline void SleepOn(const void* word, uint32_t seen, absl::Duration longest) {
  const timespec timeout = absl::ToTimespec(std::min(longest, absl::Hours(1)));
  syscall(SYS_futex, word, FUTEX_WAIT, seen, &timeout, 0, 0);
}

inline void WakeAll(const void* word) {
  syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, 0, 0, 0);
}

}  // namespace motley

#endif  // MOTLEY_TRANSPORT_FUTEX_H_
