// A model's repository on Hugging Face, or on the mirror that HF_ENDPOINT
// names.

#ifndef MOTLEY_MODEL_HUB_REPOSITORY_H_
#define MOTLEY_MODEL_HUB_REPOSITORY_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "model/hub/http.h"
#include "model/hub/partial_file.h"
#include "model/hub/progress.h"

namespace motley::hub {

// The main branch. Passing failures of the network are retried; Unavailable
// means that they did not pass. For use by one thread.
class Repository {
 public:
  // Judges a file by its first bytes, enough to hold any GGUF header.
  using Inspector = std::function<absl::Status(absl::string_view start)>;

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
  Repository(std::string name, std::string endpoint, const std::string& token,
             Reporter reporter);

  absl::Status List();
  absl::Status AddPage(absl::string_view text);

  absl::Status DownloadFile(const RemoteFile& remote, const std::string& path,
                            Inspector inspect);
  absl::Status FetchRest(const RemoteFile& remote, PartialFile& file,
                         Inspector& inspect);

  // Repeats `attempt` while it is Unavailable, for as long as `bytes`, which it
  // updates, keeps reaching new heights.
  absl::Status Retry(
      const std::function<absl::Status(int64_t& bytes)>& attempt);
  absl::Status WithRemedy(const absl::Status& status) const;

  std::string name_;
  std::string endpoint_;
  bool has_token_;
  Reporter reporter_;
  HttpClient http_;
  std::map<std::string, RemoteFile> files_;
};

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_REPOSITORY_H_
