// Lets a process tell slow work from work that is stuck.

#ifndef MOTLEY_BASE_PROGRESS_H_
#define MOTLEY_BASE_PROGRESS_H_

#include <atomic>
#include <cstdint>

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

// A card says the same by setting the first word of this to 1. It fills the
// largest kind of page, so that it can be pinned by itself.
class alignas(65536) ProgressPage {
 public:
  ProgressPage();
  ProgressPage(const ProgressPage&) = delete;
  ProgressPage& operator=(const ProgressPage&) = delete;
  ~ProgressPage();

  // Whether any page has been set since the last call.
  static bool TakeAll();

 private:
  std::atomic<uint32_t> word_ = 0;
};

// Whether there has been progress of either kind since the last call.
inline bool TakeProgress() {
  const bool on_a_card = ProgressPage::TakeAll();
  return progress_internal::noted.exchange(false) || on_a_card;
}

}  // namespace motley

#endif  // MOTLEY_BASE_PROGRESS_H_
