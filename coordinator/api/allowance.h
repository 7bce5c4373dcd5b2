#ifndef MOTLEY_COORDINATOR_API_ALLOWANCE_H_
#define MOTLEY_COORDINATOR_API_ALLOWANCE_H_

#include <cstdint>
#include <list>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "coordinator/engine/waiting.h"

namespace motley {

// An amount of something that requests borrow from, in order of arrival. Any
// thread may call.
class Allowance {
 public:
  // Paid back when its last copy goes, which must be before the allowance does.
  using Loan = std::shared_ptr<void>;

  explicit Allowance(int64_t total) : total_(total), spare_(total) {}

  // Waits for `amount`, or for the total if that is less. Fails only with
  // Cancelled, once it is not `wanted`.
  absl::StatusOr<Loan> Borrow(int64_t amount, Wanted wanted);

 private:
  const int64_t total_;
  absl::Mutex mutex_;
  int64_t spare_ ABSL_GUARDED_BY(mutex_);
  std::list<int64_t> waiting_ ABSL_GUARDED_BY(mutex_);  // Their amounts.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_ALLOWANCE_H_
