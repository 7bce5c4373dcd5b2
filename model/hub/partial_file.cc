#include "model/hub/partial_file.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "base/atomic_file.h"
#include "base/status.h"
#include "base/units.h"
#include "model/hub/names.h"

namespace motley::hub {
namespace {

bool IsGitBlob(const RemoteFile& remote) { return remote.digest.size() == 40; }

}  // namespace

PartialFile::PartialFile(RemoteFile remote, std::string path)
    : remote_(std::move(remote)),
      path_(std::move(path)),
      hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  StartHash();
}

absl::StatusOr<PartialFile> PartialFile::Open(const RemoteFile& remote,
                                              const std::string& path,
                                              const Reporter& reporter) {
  PartialFile file(remote, path);
  const std::string partial = file.partial_path();
  struct stat info = {};
  // A copy of the model shares the file, and must not see it change.
  if (stat(path.c_str(), &info) == 0 && info.st_nlink > 1) unlink(path.c_str());
  // A finished file is checked again: the repository may have changed since.
  if (std::rename(path.c_str(), partial.c_str()) != 0 && errno != ENOENT) {
    return SystemError(path);
  }
  file.fd_ = FileDescriptor(
      open(partial.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  if (!file.fd_.valid() || fstat(file.fd_.get(), &info) != 0) {
    return SystemError(partial);
  }
  if (info.st_size > remote.bytes) RETURN_IF_ERROR(file.Restart());

  std::string buffer(kMiB, '\0');
  while (const ssize_t bytes =
             read(file.fd_.get(), buffer.data(), buffer.size())) {
    if (bytes < 0) return SystemError(partial);
    file.Hash({buffer.data(), static_cast<size_t>(bytes)});
    file.bytes_ += bytes;
    reporter.progress({"Checking", BaseName(path), file.bytes_, info.st_size});
    RETURN_IF_ERROR(reporter.GoOn());
  }
  return file;
}

int64_t PartialFile::MissingBytes(const RemoteFile& remote,
                                  const std::string& path) {
  for (const std::string& name : {path, path + ".partial"}) {
    if (struct stat info = {}; stat(name.c_str(), &info) == 0) {
      return info.st_size < remote.bytes ? remote.bytes - info.st_size : 0;
    }
  }
  return remote.bytes;
}

absl::Status PartialFile::Append(absl::string_view bytes) {
  RETURN_IF_ERROR(WriteAll(fd_.get(), bytes, partial_path()));
  Hash(bytes);
  bytes_ += std::ssize(bytes);
  return absl::OkStatus();
}

absl::Status PartialFile::Restart() {
  if (ftruncate(fd_.get(), 0) != 0) return SystemError(partial_path());
  bytes_ = 0;
  StartHash();
  return absl::OkStatus();
}

absl::Status PartialFile::Finish() {
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned int length = 0;
  EVP_DigestFinal_ex(hash_.get(), digest, &length);
  const std::string actual =
      absl::BytesToHexString({reinterpret_cast<const char*>(digest), length});
  if (!remote_.digest.empty() && actual != remote_.digest) {
    RETURN_IF_ERROR(Restart());
    return absl::DataLossError(absl::StrFormat(
        "its %s checksum is %s instead of %s, so it was discarded. Try again.",
        IsGitBlob(remote_) ? "SHA-1" : "SHA-256", actual, remote_.digest));
  }
  if (fsync(fd_.get()) != 0 ||
      std::rename(partial_path().c_str(), path_.c_str()) != 0) {
    return SystemError(path_);
  }
  return absl::OkStatus();
}

void PartialFile::StartHash() {
  const bool blob = IsGitBlob(remote_);
  EVP_DigestInit_ex(hash_.get(), blob ? EVP_sha1() : EVP_sha256(), nullptr);
  if (blob) Hash(absl::StrCat("blob ", remote_.bytes) + '\0');
}

void PartialFile::Hash(absl::string_view bytes) {
  EVP_DigestUpdate(hash_.get(), bytes.data(), bytes.size());
}

}  // namespace motley::hub
