#include "coordinator/api/allowance.h"

#include <algorithm>

#include "base/status.h"

namespace motley {

absl::StatusOr<Allowance::Loan> Allowance::Borrow(int64_t amount,
                                                  Wanted wanted) {
  amount = std::min(amount, total_);
  const absl::MutexLock lock(&mutex_);
  const auto place = waiting_.insert(waiting_.end(), amount);
  const auto is_due = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return place == waiting_.begin() && amount <= spare_;
  };
  const absl::Status granted = AwaitWhileWanted(mutex_, is_due, wanted);
  waiting_.erase(place);
  RETURN_IF_ERROR(granted);
  spare_ -= amount;
  return Loan(this, [amount](Allowance* lender) {
    const absl::MutexLock repaying(&lender->mutex_);
    lender->spare_ += amount;
  });
}

}  // namespace motley
