#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_BUDGET_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_BUDGET_H_

#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "base/units.h"

namespace motley::jinja {

struct Limits {
  // A step is one operation, or a few bytes read or copied.
  int64_t steps = 50'000'000;
  int64_t memory_bytes = 512 * kMiB;
  // Of any one string, and so of the output.
  int64_t string_bytes = 64 * kMiB;
};

// What one rendering may still spend, and its first failure. It must outlive
// every value made with it.
//
// Failure is sticky, as a stream's is. A function that fails records why and
// returns a harmless value; after that nothing can be spent, so every loop and
// recursion winds down without checking each result.
class Budget {
 public:
  explicit Budget(const Limits& limits = {}) : limits_(limits) {}
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  const Limits& limits() const { return limits_; }
  bool ok() const { return status_.ok(); }
  // InvalidArgument from Fail(), ResourceExhausted from Exceed(), and
  // FailedPrecondition from Refuse().
  const absl::Status& status() const { return status_; }

  // The line of the template that Fail() names.
  void set_line(int line) { line_ = line; }

  // The template did something that has no meaning.
  void Fail(absl::string_view cause);
  // It needs more than `limit`, such as "64 levels of nesting".
  void Exceed(absl::string_view limit);
  // It rejects its input, in these words.
  void Refuse(absl::string_view message);

  // These return ok().
  bool Spend(int64_t steps = 1) {
    steps_ += steps;
    if (steps_ > limits_.steps) ExceedSteps();
    return ok();
  }
  bool SpendOnReading(int64_t bytes) { return Spend(1 + bytes / 8); }

 private:
  friend class Reservation;

  void ExceedSteps();

  Limits limits_;
  absl::Status status_;
  int line_ = 1;
  int64_t steps_ = 0;
  int64_t memory_bytes_ = 0;
};

// Counts one object's memory against a budget, for as long as it lives.
class Reservation {
 public:
  explicit Reservation(Budget& budget) : budget_(&budget) {
    Grow(kOverheadBytes);
  }
  Reservation(Reservation&& other) noexcept
      : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
  ~Reservation() { budget_->memory_bytes_ -= bytes_; }

  Budget& budget() const { return *budget_; }

  // Also spends the steps to fill them. Returns budget().ok().
  bool Grow(int64_t bytes);

 private:
  static constexpr int64_t kOverheadBytes = 128;

  Budget* budget_;
  int64_t bytes_ = 0;
};

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_BUDGET_H_
