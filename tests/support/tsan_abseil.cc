// The system's Abseil is not built for TSan, which would therefore see none of
// its locks. In a program that links this, these take the place of its own.
// It suits the Abseil of Debian 12; later ones define some of them inline.

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"

namespace {

// The library's version of the function that calls this.
template <typename Signature>
[[gnu::noinline]] Signature* Original() {
  Dl_info caller = {};
  dladdr(__builtin_return_address(0), &caller);
  return reinterpret_cast<Signature*>(dlsym(RTLD_NEXT, caller.dli_sname));
}

}  // namespace

[[gnu::noinline]] void absl::Mutex::Lock() {
  static const auto kLock = Original<void(Mutex*)>();
  kLock(this);
  __tsan_acquire(this);
}

[[gnu::noinline]] void absl::Mutex::Unlock() {
  static const auto kUnlock = Original<void(Mutex*)>();
  __tsan_release(this);
  kUnlock(this);
}

[[gnu::noinline]] void absl::CondVar::Wait(Mutex* mu) {
  static const auto kWait = Original<void(CondVar*, Mutex*)>();
  __tsan_release(mu);
  kWait(this, mu);
  __tsan_acquire(mu);
}

// Abseil would evaluate the condition on other threads, out of TSan's sight.
bool absl::Mutex::AwaitWithDeadline(const Condition& cond, Time deadline) {
  while (!cond.Eval()) {
    if (Now() >= deadline) return false;
    Unlock();
    SleepFor(Milliseconds(1));
    Lock();
  }
  return true;
}

bool absl::Mutex::AwaitWithTimeout(const Condition& cond, Duration timeout) {
  return AwaitWithDeadline(cond, Now() + timeout);
}

void absl::Mutex::Await(const Condition& cond) {
  AwaitWithDeadline(cond, InfiniteFuture());
}

bool absl::Mutex::LockWhenWithDeadline(const Condition& cond, Time deadline) {
  Lock();
  return AwaitWithDeadline(cond, deadline);
}

bool absl::Mutex::LockWhenWithTimeout(const Condition& cond, Duration timeout) {
  return LockWhenWithDeadline(cond, Now() + timeout);
}

void absl::Mutex::LockWhen(const Condition& cond) {
  LockWhenWithDeadline(cond, InfiniteFuture());
}

void absl::Notification::Notify() {
  const MutexLock lock(&mutex_);
  notified_yet_.store(true, std::memory_order_release);
}

bool absl::Notification::WaitForNotificationWithTimeout(
    Duration timeout) const {
  const auto notified = [this] { return HasBeenNotified(); };
  const MutexLock lock(&mutex_);
  return mutex_.AwaitWithTimeout(Condition(&notified), timeout);
}

void absl::Notification::WaitForNotification() const {
  WaitForNotificationWithTimeout(InfiniteDuration());
}
