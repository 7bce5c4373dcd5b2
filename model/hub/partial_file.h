// A download that can be interrupted, resumed and verified.

#ifndef MOTLEY_MODEL_HUB_PARTIAL_FILE_H_
#define MOTLEY_MODEL_HUB_PARTIAL_FILE_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/file_descriptor.h"
#include "model/hub/progress.h"

struct evp_md_ctx_st;

namespace motley::hub {

struct RemoteFile {
  // Within the repository. No part is empty or begins with a dot.
  std::string path;
  int64_t bytes = 0;
  // In hex: SHA-256 for a file in Git LFS, and otherwise Git's SHA-1 of the
  // blob. Empty if the hub does not say.
  std::string digest;
};

// Gathers a file's bytes in PATH.partial, hashing them as they come. The caller
// keeps other processes away from it.
class PartialFile {
 public:
  // Takes up what an earlier download left, under either name.
  static absl::StatusOr<PartialFile> Open(const RemoteFile& remote,
                                          const std::string& path,
                                          const Reporter& reporter);

  // How much of `remote` is still to come, going by the sizes on disk.
  static int64_t MissingBytes(const RemoteFile& remote,
                              const std::string& path);

  int64_t bytes() const { return bytes_; }
  std::string partial_path() const { return path_ + ".partial"; }

  absl::Status Append(absl::string_view bytes);
  absl::Status Restart();

  // Gives the file its own name. If its digest is wrong, empties it instead and
  // returns DataLoss.
  absl::Status Finish();

 private:
  PartialFile(RemoteFile remote, std::string path);

  void StartHash();
  void Hash(absl::string_view bytes);

  RemoteFile remote_;
  std::string path_;
  FileDescriptor fd_;
  int64_t bytes_ = 0;
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> hash_;
};

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_PARTIAL_FILE_H_
