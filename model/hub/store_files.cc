#include "model/hub/store_files.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <system_error>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/units.h"
#include "model/hub/names.h"

namespace motley::hub {

namespace fs = std::filesystem;

absl::StatusOr<std::string> StoreFolder(absl::string_view name) {
  for (const auto& [variable, below] :
       {std::pair("MOTLEY_MODELS", ""),
        std::pair("XDG_DATA_HOME", "motley/models"),
        std::pair("HOME", ".local/share/motley/models")}) {
    const char* value = std::getenv(variable);
    if (value == nullptr || *value == '\0') continue;
    std::error_code error;
    const fs::path base = fs::absolute(value, error);
    if (error) return SystemError(value, error.value());
    return (base / below / std::string(name)).string();
  }
  return absl::FailedPreconditionError(
      "there is nowhere to keep models, as HOME is not set. Set MOTLEY_MODELS "
      "to a folder.");
}

absl::StatusOr<std::string> MakeFolder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (!error) return path;
  return absl::FailedPreconditionError(absl::StrFormat(
      "cannot create %s: %s. Set MOTLEY_MODELS to a folder that you can write.",
      path, error.message()));
}

int64_t SizeOf(const std::string& path) {
  struct stat info = {};
  return stat(path.c_str(), &info) == 0 ? info.st_size : -1;
}

absl::StatusOr<std::string> Sha256Of(const std::string& path,
                                     const Reporter& reporter) {
  const FileDescriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return SystemError(path);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(
      EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr);
  Progress progress = {"Checking", BaseName(path), 0, SizeOf(path)};
  std::string buffer(kMiB, '\0');
  while (const ssize_t bytes = read(fd.get(), buffer.data(), buffer.size())) {
    if (bytes < 0) return SystemError(path);
    EVP_DigestUpdate(hash.get(), buffer.data(), bytes);
    progress.done_bytes += bytes;
    reporter.progress(progress);
    RETURN_IF_ERROR(reporter.GoOn());
  }
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned int length = 0;
  EVP_DigestFinal_ex(hash.get(), digest, &length);
  return absl::BytesToHexString(
      {reinterpret_cast<const char*>(digest), length});
}

std::vector<std::string> PathsBelow(const std::string& folder, int depth) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name[0] == '.') continue;
    if (depth == 1) {
      paths.push_back(name);
      continue;
    }
    for (const std::string& rest : PathsBelow(entry->path(), depth - 1)) {
      paths.push_back(absl::StrCat(name, "/", rest));
    }
  }
  std::ranges::sort(paths);
  return paths;
}

absl::StatusOr<FileDescriptor> LockFolder(const std::string& folder,
                                          absl::string_view name,
                                          const Reporter& reporter) {
  const std::string path = folder + "/.lock";
  for (bool told = false;; told = true) {
    // Anew each time, since whoever holds the lock may delete the folder.
    RETURN_IF_ERROR(MakeFolder(folder).status());
    FileDescriptor fd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    if (!fd.valid()) return SystemError(path);
    if (flock(fd.get(), LOCK_EX | LOCK_NB) == 0) {
      if (struct stat info = {};
          fstat(fd.get(), &info) != 0 || info.st_nlink > 0) {
        return fd;
      }
    } else if (errno != EWOULDBLOCK) {
      return SystemError(path);
    }
    if (!told) {
      reporter.notice(absl::StrCat("Waiting for another pull of ", name, "."));
    }
    RETURN_IF_ERROR(Pause(absl::Milliseconds(100), reporter));
  }
}

absl::Status Pause(absl::Duration time, const Reporter& reporter) {
  const absl::Time end = absl::Now() + time;
  for (; time > absl::ZeroDuration(); time = end - absl::Now()) {
    RETURN_IF_ERROR(reporter.GoOn());
    absl::SleepFor(std::min(time, absl::Milliseconds(100)));
  }
  return absl::OkStatus();
}

}  // namespace motley::hub
