// Lets a process tell slow work from work that is stuck.

#ifndef MOTLEY_BASE_PROGRESS_H_
#define MOTLEY_BASE_PROGRESS_H_

#include <atomic>

namespace motley {
namespace progress_internal {
alignas(128) inline std::atomic<bool> noted = false;
}  // namespace progress_internal

// Says that a piece of work has been finished. Any thread may call, as often as
// it likes: between two calls of TakeProgress(), all but the first only read.
inline void NoteProgress() {
  if (progress_internal::noted.load(std::memory_order_relaxed)) return;
  progress_internal::noted.store(true, std::memory_order_relaxed);
}

// Whether any has been since the last call.
inline bool TakeProgress() { return progress_internal::noted.exchange(false); }

}  // namespace motley

#endif  // MOTLEY_BASE_PROGRESS_H_
