// Reads the files that a user names on the command line.

#ifndef MOTLEY_CLI_INPUT_FILES_H_
#define MOTLEY_CLI_INPUT_FILES_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace motley {

// Byte for byte. It may be a pipe. Errors name it.
absl::StatusOr<std::string> ReadInputFile(const std::string& path,
                                          int64_t max_bytes);

// Returns UTF-8 with no byte order mark, and with line feeds for line ends.
// Takes UTF-8, and UTF-16 that has such a mark. Errors leave naming the file to
// the caller.
absl::StatusOr<std::string> ToPlainText(std::string bytes);

}  // namespace motley

#endif  // MOTLEY_CLI_INPUT_FILES_H_
