#include "cli/logit_spool.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/units.h"

namespace motley {
namespace {

constexpr int64_t kUsualBytes = 16 * kGiB;

std::string ChooseFolder() {
  const char* named = std::getenv("TMPDIR");
  if (named != nullptr && *named != '\0') return named;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

absl::Status Failure(absl::string_view folder, int error = errno) {
  const absl::Status cause =
      SystemError(absl::StrCat("Cannot keep logits in ", folder), error);
  return {cause.code(),
          absl::StrCat(cause.message(),
                       ". Set TMPDIR to a folder with room for --spool.")};
}

}  // namespace

absl::StatusOr<LogitSpool> LogitSpool::Create(
    int vocabulary, int64_t chunk_rows, std::optional<int64_t> max_bytes) {
  std::string folder = ChooseFolder();
  std::string path = folder + "/motley-logits-XXXXXX";
  FileDescriptor file(mkostemp(path.data(), O_CLOEXEC));
  struct statvfs disk = {};
  if (!file.valid() || unlink(path.c_str()) != 0 ||
      fstatvfs(file.get(), &disk) != 0) {
    return Failure(folder);
  }
  const auto free_bytes = static_cast<int64_t>(disk.f_bavail * disk.f_frsize);
  const int64_t bytes =
      max_bytes.value_or(std::min(kUsualBytes, free_bytes / 2));
  const int64_t row_bytes = vocabulary * int64_t{sizeof(float)};
  const int64_t needed = chunk_rows * row_bytes;
  if (needed > free_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrFormat("One chunk's logits take %s, but %s has %s free. Pass "
                        "a smaller -c, or set TMPDIR to a folder with room.",
                        FormatBytes(needed), folder, FormatBytes(free_bytes)));
  }
  if (needed > bytes) {
    return absl::ResourceExhaustedError(absl::StrFormat(
        "One chunk's logits take %s, but the spool holds %s. Pass a smaller "
        "-c, or --spool %dM.",
        FormatBytes(needed), FormatBytes(bytes),
        DivideRoundingUp(needed, kMiB)));
  }
  return LogitSpool(std::move(file), std::move(folder), vocabulary,
                    std::min(bytes, free_bytes) / row_bytes);
}

absl::Status LogitSpool::Write(int64_t row, absl::Span<const float> logits) {
  const int64_t bytes = SizeInBytes(logits);
  const ssize_t done = pwrite(file_.get(), logits.data(), bytes, row * bytes);
  if (done == bytes) return absl::OkStatus();
  return Failure(folder_, done < 0 ? errno : ENOSPC);
}

absl::StatusOr<absl::Span<const float>> LogitSpool::Read(int64_t row) {
  const int64_t bytes = SizeInBytes(row_);
  const ssize_t done = pread(file_.get(), row_.data(), bytes, row * bytes);
  if (done == bytes) return absl::MakeConstSpan(row_);
  return Failure(folder_, done < 0 ? errno : EIO);
}

}  // namespace motley
