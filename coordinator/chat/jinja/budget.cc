#include "coordinator/chat/jinja/budget.h"

#include "absl/strings/str_cat.h"

namespace motley::jinja {

void Budget::Fail(absl::string_view cause) {
  status_.Update(
      absl::InvalidArgumentError(absl::StrCat("line ", line_, ": ", cause)));
}

void Budget::Exceed(absl::string_view limit) {
  status_.Update(absl::ResourceExhaustedError(limit));
}

void Budget::Refuse(absl::string_view message) {
  status_.Update(absl::FailedPreconditionError(message));
}

void Budget::ExceedSteps() {
  if (ok()) Exceed(absl::StrCat(limits_.steps, " steps"));
}

bool Reservation::Grow(int64_t bytes) {
  if (!budget_->Spend(1 + bytes / 128)) return false;
  const int64_t limit = budget_->limits_.memory_bytes;
  if (bytes > limit - budget_->memory_bytes_) {
    budget_->Exceed(absl::StrCat(FormatBytes(limit), " of memory"));
    return false;
  }
  bytes_ += bytes;
  budget_->memory_bytes_ += bytes;
  return true;
}

}  // namespace motley::jinja
