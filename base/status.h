// Helpers for absl::Status, which carries every failure that a user, a file or
// a peer can cause.

#ifndef MOTLEY_BASE_STATUS_H_
#define MOTLEY_BASE_STATUS_H_

#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

// Returns from the calling function if `expression` is not OK.
#define RETURN_IF_ERROR(expression) \
  MOTLEY_RETURN_IF_ERROR(MOTLEY_JOIN(status_, __COUNTER__), expression)

// Moves the value of a StatusOr into `target`, which may be a declaration, or
// returns its error from the calling function.
#define ASSIGN_OR_RETURN(target, expression) \
  MOTLEY_ASSIGN_OR_RETURN(MOTLEY_JOIN(result_, __COUNTER__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations.
#define MOTLEY_JOIN(a, b) MOTLEY_JOIN_EXPANDED(a, b)
#define MOTLEY_JOIN_EXPANDED(a, b) a##b
#define MOTLEY_RETURN_IF_ERROR(status, expression) \
  do {                                             \
    absl::Status status = (expression);            \
    if (!status.ok()) return status;               \
  } while (false)
#define MOTLEY_ASSIGN_OR_RETURN(result, target, expression) \
  auto result = (expression);                               \
  if (!result.ok()) return std::move(result).status();      \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

namespace motley {

// Returns `status` with "context: " before its message. OK stays OK.
inline absl::Status WithContext(const absl::Status& status,
                                absl::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

// Describes a failed system call: "what: No such file or directory".
inline absl::Status SystemError(absl::string_view what, int error = errno) {
  absl::StatusCode code = absl::StatusCode::kInternal;
  if (error == ENOENT || error == ENOTDIR) {
    code = absl::StatusCode::kNotFound;
  } else if (error == EACCES || error == EPERM) {
    code = absl::StatusCode::kPermissionDenied;
  } else if (error == ENOMEM || error == ENOSPC || error == EMFILE) {
    code = absl::StatusCode::kResourceExhausted;
  }
  return {code,
          absl::StrCat(what, ": ", std::generic_category().message(error))};
}

}  // namespace motley

#endif  // MOTLEY_BASE_STATUS_H_
