// Where an agent keeps its shares of models. docs/hosts.md has the layout.
//
// A copy has the size of the model's files, with holes for what was never sent,
// so a worker opens it like any model. Nothing records what a copy holds: every
// start checks the pieces that it needs against the coordinator's.

#ifndef MOTLEY_COORDINATOR_HOSTS_SHARE_STORE_H_
#define MOTLEY_COORDINATOR_HOSTS_SHARE_STORE_H_

#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/file_descriptor.h"
#include "coordinator/hosts/pieces.h"

namespace motley {

// Creates the folder `chosen`, or if that is empty the default one, and returns
// its absolute path.
absl::StatusOr<std::string> MakeShareStore(const std::string& chosen);

// The files of `model` in `store`. No name comes from the coordinator.
absl::StatusOr<std::vector<std::string>> SharePaths(
    const std::string& store, const internal::StoredModel& model);

// One model's copy, open for writing. Other processes wait until it is closed.
class ShareCopy {
 public:
  // Creates the files, or gives them back their sizes. Fails if a piece lies
  // outside them, or if the disk lacks room for the pieces.
  static absl::StatusOr<ShareCopy> Open(const std::string& store,
                                        const internal::StoredModel& model,
                                        const internal::PieceList& list,
                                        const std::stop_token& stop);

  ModelFiles files() const { return mapped_; }

  // The disk space that the pieces still lacked at Open().
  int64_t missing_bytes() const { return missing_bytes_; }

  // The reverse of Gather(), for one of the list's pieces.
  absl::Status Write(const internal::Piece& piece, absl::string_view runs);

 private:
  ShareCopy() = default;

  absl::Status Lock(const std::stop_token& stop);
  absl::Status WriteAt(int file, int64_t offset, absl::string_view bytes);

  std::string folder_;
  int64_t missing_bytes_ = 0;
  FileDescriptor lock_;
  std::vector<FileDescriptor> descriptors_;
  std::vector<MappedMemory> mapped_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_SHARE_STORE_H_
