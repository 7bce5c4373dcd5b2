#include "base/file_stamp.h"

#include <sys/stat.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace motley {

FileStamp::FileStamp(std::string path) : path_(std::move(path)) {
  struct stat info = {};
  if (stat(path_.c_str(), &info) != 0) return;
  inode_ = info.st_ino;
  bytes_ = info.st_size;
  modified_nanoseconds_ =
      absl::ToUnixNanos(absl::TimeFromTimespec(info.st_mtim));
}

absl::Status CheckUnchanged(absl::Span<const FileStamp> files) {
  for (const FileStamp& file : files) {
    if (file.IsCurrent()) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        file.path(),
        " has changed since the server started. Start the server again."));
  }
  return absl::OkStatus();
}

}  // namespace motley
