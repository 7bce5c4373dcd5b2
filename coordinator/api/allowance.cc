#include "coordinator/api/allowance.h"

#include <algorithm>

#include "absl/time/time.h"

namespace motley {

absl::StatusOr<Allowance::Loan> Allowance::Borrow(int64_t amount,
                                                  Wanted wanted) {
  amount = std::min(amount, total_);
  const absl::MutexLock lock(&mutex_);
  const auto place = waiting_.insert(waiting_.end(), amount);
  const auto is_due = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return place == waiting_.begin() && amount <= spare_;
  };
  bool granted = false;
  while (!granted) {
    mutex_.Unlock();
    const bool still_wanted = wanted();
    mutex_.Lock();
    if (!still_wanted) break;
    granted = mutex_.AwaitWithTimeout(absl::Condition(&is_due),
                                      absl::Milliseconds(100));
  }
  waiting_.erase(place);
  if (!granted) return absl::CancelledError("The request was broken off.");
  spare_ -= amount;
  return Loan(this, [amount](Allowance* lender) {
    const absl::MutexLock repaying(&lender->mutex_);
    lender->spare_ += amount;
  });
}

}  // namespace motley
