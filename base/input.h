// Reading what a user hands over, from a file or a pipe.

#ifndef MOTLEY_BASE_INPUT_H_
#define MOTLEY_BASE_INPUT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace motley {

// Reads `fd` to its end, or until it has more than `limit_bytes`, which the
// caller tells by the result's size. Errors begin with `what`.
absl::StatusOr<std::string> ReadToEndOrLimit(int fd, int64_t limit_bytes,
                                             absl::string_view what);

struct DecodedUtf16 {
  std::string utf8;       // Without the byte order mark.
  size_t used_bytes = 0;  // Of the input. Decoding stops at the first flaw.
};

// Nothing unless `bytes` begin with one of UTF-16's byte order marks.
std::optional<DecodedUtf16> DecodeUtf16(absl::string_view bytes);

// Ask before parsing: copying or printing a deep value would overflow the
// stack.
bool JsonNestsDeeperThan(int levels, absl::string_view text);

}  // namespace motley

#endif  // MOTLEY_BASE_INPUT_H_
