// Writing files so that neither a full disk nor a crash leaves half of one.

#ifndef MOTLEY_BASE_ATOMIC_FILE_H_
#define MOTLEY_BASE_ATOMIC_FILE_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace motley {

// Takes the next piece of a stream of bytes.
using ByteSink = std::function<absl::Status(absl::string_view)>;
// Sends a whole stream to a sink, stopping at the sink's first error.
using ByteSource = std::function<absl::Status(const ByteSink&)>;

// Creates or replaces the regular file `path`, which changes only once all of
// `source` is on disk. Until then the data have no name, so even a killed
// process leaves nothing; on a file system that cannot do that, they are in
// PATH.PID.partial.
absl::Status WriteAtomically(const std::string& path, const ByteSource& source);

// Writes all of `bytes` to `fd`. Errors name `path`.
absl::Status WriteAll(int fd, absl::string_view bytes, const std::string& path);

// Fails if the file system that is to hold `path` lacks room for `bytes` more.
absl::Status CheckFreeSpace(const std::string& path, int64_t bytes);

}  // namespace motley

#endif  // MOTLEY_BASE_ATOMIC_FILE_H_
