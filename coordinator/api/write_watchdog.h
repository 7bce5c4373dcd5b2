#ifndef MOTLEY_COORDINATOR_API_WRITE_WATCHDOG_H_
#define MOTLEY_COORDINATOR_API_WRITE_WATCHDOG_H_

#include <list>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"

namespace motley {

// Gives a time limit to writes that have none, as gRPC's. Any thread may call.
class WriteWatchdog {
 public:
  explicit WriteWatchdog(absl::Duration timeout) : timeout_(timeout) {}
  ~WriteWatchdog() { ending_.Notify(); }

  // Returns what `write` does. If that takes too long, another thread calls
  // `cancel` until it returns.
  bool Run(absl::FunctionRef<bool()> write, absl::FunctionRef<void()> cancel) {
    mutex_.Lock();
    const auto place =
        writes_.insert(writes_.end(), {absl::Now() + timeout_, cancel});
    mutex_.Unlock();
    const bool written = write();
    const absl::MutexLock lock(&mutex_);
    writes_.erase(place);
    return written;
  }

 private:
  struct Write {
    absl::Time deadline;
    absl::FunctionRef<void()> cancel;
  };

  void Watch() {
    while (!ending_.WaitForNotificationWithTimeout(absl::Seconds(1))) {
      const absl::MutexLock lock(&mutex_);
      for (const Write& write : writes_) {
        if (write.deadline < absl::Now()) write.cancel();
      }
    }
  }

  const absl::Duration timeout_;
  absl::Mutex mutex_;
  std::list<Write> writes_ ABSL_GUARDED_BY(mutex_);
  absl::Notification ending_;
  std::jthread thread_{[this] { Watch(); }};
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_WRITE_WATCHDOG_H_
