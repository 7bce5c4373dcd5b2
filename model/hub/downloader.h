// Fetches from one site, through a network that fails now and then.

#ifndef MOTLEY_MODEL_HUB_DOWNLOADER_H_
#define MOTLEY_MODEL_HUB_DOWNLOADER_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "model/hub/http.h"
#include "model/hub/partial_file.h"
#include "model/hub/progress.h"

namespace motley::hub {

// The address in the environment's `variable`, or else `usual`, without a final
// slash.
absl::StatusOr<std::string> ReadEndpoint(const char* variable,
                                         absl::string_view usual);

// Passing failures are retried; Unavailable means that they did not pass. For
// use by one thread.
class Downloader {
 public:
  // Judges a file by its first bytes, enough to hold any GGUF header.
  using Inspector = std::function<absl::Status(absl::string_view start)>;

  // `if_refused` tells the user what to do when the site denies access.
  Downloader(Site site, std::string if_refused, Reporter reporter);

  // Returns a body of JSON, unparsed. A `route` is what follows the endpoint.
  absl::StatusOr<std::string> GetJson(absl::string_view route,
                                      const std::string& accept = "");
  // The Link header that came with it.
  const std::string& link() const { return http_.link(); }

  // Downloads to `path`, in a folder that the caller has locked. Resumes
  // earlier attempts. An error from `inspect` stops the download.
  absl::Status GetFile(absl::string_view route, const RemoteFile& remote,
                       const std::string& path, Inspector inspect);

 private:
  absl::Status FetchRest(absl::string_view route, const RemoteFile& remote,
                         PartialFile& file, Inspector& inspect);

  // Repeats `attempt` while it is Unavailable, for as long as `bytes`, which it
  // updates, keeps reaching new heights.
  absl::Status Retry(
      const std::function<absl::Status(int64_t& bytes)>& attempt);
  absl::Status WithRemedy(const absl::Status& status) const;

  Site site_;
  std::string if_refused_;
  Reporter reporter_;
  HttpClient http_;
};

// Tells the user, and goes on, if a GGUF file has types that motley lacks.
// `reporter` must outlive the result.
Downloader::Inspector WarnOfUnknownTypes(const Reporter& reporter);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_DOWNLOADER_H_
