// A model's repository on Hugging Face, or on the mirror that HF_ENDPOINT
// names.

#ifndef MOTLEY_MODEL_HUB_REPOSITORY_H_
#define MOTLEY_MODEL_HUB_REPOSITORY_H_

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "model/hub/downloader.h"
#include "model/hub/partial_file.h"
#include "model/hub/progress.h"

namespace motley::hub {

// The main branch. Passing failures of the network are retried; Unavailable
// means that they did not pass. For use by one thread.
class Repository {
 public:
  using Inspector = Downloader::Inspector;

  // Lists the files of `name`, a ModelName::repository.
  static absl::StatusOr<Repository> Open(const std::string& name,
                                         const Reporter& reporter);

  // Without those whose names would be unsafe on a disk.
  std::vector<std::string> Paths() const;

  // Of one of Paths(), in hex. Empty if the hub does not say.
  std::string Sha256(const std::string& path) const;

  // Downloads `paths`, all from Paths(), under their base names into `folder`,
  // which the caller has locked. Resumes earlier attempts. An error from
  // `inspect` stops the download.
  absl::Status Download(const std::vector<std::string>& paths,
                        const std::string& folder,
                        const Inspector& inspect = nullptr);

 private:
  Repository(std::string name, Downloader hub)
      : name_(std::move(name)), hub_(std::move(hub)) {}

  absl::Status List();
  absl::Status AddPage(absl::string_view text);

  std::string name_;
  Downloader hub_;
  std::map<std::string, RemoteFile> files_;
};

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_REPOSITORY_H_
