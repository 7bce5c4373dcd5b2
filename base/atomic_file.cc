#include "base/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "base/file_descriptor.h"
#include "base/status.h"
#include "base/units.h"

namespace motley {
namespace {

std::string FolderOf(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "." : path.substr(0, slash + 1);
}

absl::Status CannotWrite(const std::string& path) {
  const int error = errno;
  absl::Status status = SystemError("cannot write " + path, error);
  if (error != ENOSPC && error != EDQUOT) return status;
  return absl::ResourceExhaustedError(
      absl::StrCat(status.message(), ". Free some space and try again."));
}

}  // namespace

absl::Status WriteAtomically(const std::string& path,
                             const ByteSource& source) {
  if (struct stat info = {};
      stat(path.c_str(), &info) == 0 && !S_ISREG(info.st_mode)) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, " is not a regular file. Give the name of a file to write."));
  }
  const std::string temporary = absl::StrCat(path, ".", getpid(), ".partial");
  const absl::Cleanup remove_temporary = [&] { unlink(temporary.c_str()); };

  constexpr int kFlags = O_WRONLY | O_CLOEXEC;
  FileDescriptor fd(open(FolderOf(path).c_str(), kFlags | O_TMPFILE, 0666));
  const std::string handle = absl::StrCat("/proc/self/fd/", fd.get());
  const bool nameless = fd.valid() && access(handle.c_str(), F_OK) == 0;
  unlink(temporary.c_str());  // An earlier process may have had this id.
  if (!nameless) {
    fd = FileDescriptor(
        open(temporary.c_str(), kFlags | O_CREAT | O_EXCL, 0666));
    if (!fd.valid()) return CannotWrite(path);
  }

  RETURN_IF_ERROR(source([&](absl::string_view bytes) {
    return WriteAll(fd.get(), bytes, path);
  }));
  // A link cannot replace a file, hence the two steps.
  if (fsync(fd.get()) != 0 ||
      (nameless && linkat(AT_FDCWD, handle.c_str(), AT_FDCWD, temporary.c_str(),
                          AT_SYMLINK_FOLLOW) != 0) ||
      std::rename(temporary.c_str(), path.c_str()) != 0) {
    return CannotWrite(path);
  }
  return absl::OkStatus();
}

absl::Status WriteAll(int fd, absl::string_view bytes,
                      const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return CannotWrite(path);
    if (written > 0) bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status CheckFreeSpace(const std::string& path, int64_t bytes) {
  struct statvfs info = {};
  // Where the answer is unknown, the write itself will tell.
  if (statvfs(FolderOf(path).c_str(), &info) != 0 || info.f_blocks == 0) {
    return absl::OkStatus();
  }
  const uint64_t free_bytes = uint64_t{info.f_bavail} * info.f_frsize;
  if (static_cast<uint64_t>(bytes) <= free_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrFormat(
      "%s is needed in %s, but only %s is free. Free some space, or use "
      "another disk.",
      FormatBytes(bytes), FolderOf(path),
      FormatBytes(static_cast<int64_t>(free_bytes))));
}

}  // namespace motley
