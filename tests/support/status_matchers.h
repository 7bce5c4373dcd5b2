// GoogleTest helpers for absl::Status and absl::StatusOr.

#ifndef MOTLEY_TESTS_SUPPORT_STATUS_MATCHERS_H_
#define MOTLEY_TESTS_SUPPORT_STATUS_MATCHERS_H_

#include <string>
#include <utility>

#include "base/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace motley {

inline absl::Status StatusOf(const absl::Status& status) { return status; }

template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// The message of an error, and "OK" otherwise. For use with HasSubstr().
template <typename Result>
std::string MessageOf(const Result& result) {
  return result.ok() ? "OK" : std::string(StatusOf(result).message());
}

}  // namespace motley

#define EXPECT_OK(result) EXPECT_EQ(motley::StatusOf(result), absl::OkStatus())
#define ASSERT_OK(result) ASSERT_EQ(motley::StatusOf(result), absl::OkStatus())

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations.
#define ASSERT_OK_AND_ASSIGN(target, expression)                      \
  MOTLEY_ASSERT_OK_AND_ASSIGN(MOTLEY_JOIN(result_, __LINE__), target, \
                              expression)
#define MOTLEY_ASSERT_OK_AND_ASSIGN(result, target, expression) \
  auto result = (expression);                                   \
  ASSERT_OK(result);                                            \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#endif  // MOTLEY_TESTS_SUPPORT_STATUS_MATCHERS_H_
