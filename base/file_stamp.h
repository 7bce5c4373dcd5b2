#ifndef MOTLEY_BASE_FILE_STAMP_H_
#define MOTLEY_BASE_FILE_STAMP_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace motley {

// Tells, without reading it, whether a path still leads to the file that it
// did.
class FileStamp {
 public:
  explicit FileStamp(std::string path);

  const std::string& path() const { return path_; }

  // False once the file has been written to, replaced or removed.
  bool IsCurrent() const { return FileStamp(path_) == *this; }

 private:
  bool operator==(const FileStamp&) const = default;

  std::string path_;
  uint64_t inode_ = 0;
  int64_t bytes_ = 0;
  int64_t modified_nanoseconds_ = 0;
};

// Fails, and asks for a new start of the server, unless all are current.
absl::Status CheckUnchanged(absl::Span<const FileStamp> files);

}  // namespace motley

#endif  // MOTLEY_BASE_FILE_STAMP_H_
