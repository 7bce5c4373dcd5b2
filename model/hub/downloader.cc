#include "model/hub/downloader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "base/units.h"
#include "model/gguf/parser.h"
#include "model/hub/json.h"
#include "model/hub/names.h"
#include "model/hub/store_files.h"

namespace motley::hub {
namespace {

constexpr int kMaxFailures = 5;  // In a row, with nothing gained.
constexpr int64_t kMaxPauseSeconds = 60;
constexpr int64_t kInspectedBytes = 32 * kMiB;

}  // namespace

absl::StatusOr<std::string> ReadEndpoint(const char* variable,
                                         absl::string_view usual) {
  std::string endpoint = Environment(variable);
  if (endpoint.empty()) endpoint = std::string(usual);
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (endpoint.starts_with("https://") || endpoint.starts_with("http://")) {
    return endpoint;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      variable, " is not a web address. Begin it with https:// or http://."));
}

Downloader::Downloader(Site site, std::string if_refused, Reporter reporter)
    : site_(std::move(site)),
      if_refused_(std::move(if_refused)),
      reporter_(std::move(reporter)),
      http_(site_, reporter_.wanted) {}

absl::StatusOr<std::string> Downloader::GetJson(absl::string_view route,
                                                const std::string& accept) {
  std::string body;
  const HttpRequest request = {
      .url = absl::StrCat(site_.endpoint, route),
      .accept = accept,
      .receive = [&](int64_t /*offset*/, absl::string_view bytes) {
        absl::StrAppend(&body, bytes);
        if (body.size() <= Json::kMaxBytes) return absl::OkStatus();
        return absl::DataLossError(
            absl::StrCat("the answer is endless. Check ", site_.variable, "."));
      }};
  RETURN_IF_ERROR(WithRemedy(Retry([&](int64_t& /*bytes*/) {
    body.clear();
    return http_.Get(request);
  })));
  return body;
}

absl::Status Downloader::GetFile(absl::string_view route,
                                 const RemoteFile& remote,
                                 const std::string& path, Inspector inspect) {
  ASSIGN_OR_RETURN(PartialFile file,
                   PartialFile::Open(remote, path, reporter_));
  // Without a digest, nothing shows that old bytes are of this version.
  if (remote.digest.empty()) RETURN_IF_ERROR(file.Restart());
  while (true) {
    const bool resumed = file.bytes() > 0;
    RETURN_IF_ERROR(WithRemedy(Retry([&](int64_t& bytes) {
      absl::Status status = FetchRest(route, remote, file, inspect);
      bytes = file.bytes();
      return status;
    })));
    absl::Status status = file.Finish();
    if (status.ok() && remote.digest.empty()) {
      reporter_.notice("The hub gives no checksum for " + remote.path +
                       ", so only its size was checked.");
    }
    if (!absl::IsDataLoss(status) || !resumed) return status;
    reporter_.notice("What was there of " + remote.path +
                     " is damaged or out of date. Starting it again.");
  }
}

absl::Status Downloader::FetchRest(absl::string_view route,
                                   const RemoteFile& remote, PartialFile& file,
                                   Inspector& inspect) {
  const auto inspect_when_ready = [&]() -> absl::Status {
    if (!inspect || file.bytes() < std::min(remote.bytes, kInspectedBytes)) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const auto start,
                     MappedMemory::OfFile(file.partial_path()));
    return std::exchange(inspect, nullptr)(start.text());
  };
  RETURN_IF_ERROR(inspect_when_ready());
  if (file.bytes() == remote.bytes) return absl::OkStatus();

  absl::Status status = http_.Get(
      {.url = absl::StrCat(site_.endpoint, route),
       .offset = file.bytes(),
       .receive = [&](int64_t offset, absl::string_view bytes) {
         if (offset != file.bytes()) RETURN_IF_ERROR(file.Restart());
         if (offset != file.bytes()) {
           return absl::UnavailableError("the server sent the wrong range");
         }
         if (std::ssize(bytes) > remote.bytes - offset) {
           RETURN_IF_ERROR(file.Restart());
           return absl::DataLossError(
               "it is longer than the hub said it is. Try again.");
         }
         RETURN_IF_ERROR(file.Append(bytes));
         reporter_.progress({"Downloading", BaseName(remote.path), file.bytes(),
                             remote.bytes, remote.digest});
         return inspect_when_ready();
       }});
  if (absl::IsOutOfRange(status)) {
    RETURN_IF_ERROR(file.Restart());
    return absl::UnavailableError(status.message());
  }
  if (status.ok() && file.bytes() < remote.bytes) {
    return absl::UnavailableError("the server ended the file early");
  }
  return status;
}

absl::Status Downloader::Retry(
    const std::function<absl::Status(int64_t& bytes)>& attempt) {
  int64_t most_bytes = 0;
  for (int failures = 1;; ++failures) {
    int64_t bytes = 0;
    absl::Status status = attempt(bytes);
    if (bytes > most_bytes) failures = 1;
    most_bytes = std::max(most_bytes, bytes);
    if (!absl::IsUnavailable(status) || failures == kMaxFailures) return status;
    if (failures == 1) {
      reporter_.notice(absl::StrCat(status.message(), ". Trying again."));
    }
    const absl::Duration asked =
        absl::Seconds(std::min(http_.retry_after_seconds(), kMaxPauseSeconds));
    RETURN_IF_ERROR(
        Pause(std::max(absl::Milliseconds(125 << failures), asked), reporter_));
  }
}

absl::Status Downloader::WithRemedy(const absl::Status& status) const {
  const auto with = [&](absl::string_view remedy) {
    return absl::Status(status.code(),
                        absl::StrCat(status.message(), ". ", remedy));
  };
  if (absl::IsUnavailable(status)) {
    return with(absl::StrCat("Check the network and ", site_.variable,
                             ", then run the same command again; it resumes."));
  }
  if (absl::IsNotFound(status))
    return with("It was not found; check the name.");
  if (absl::IsPermissionDenied(status)) return with(if_refused_);
  return status;
}

Downloader::Inspector WarnOfUnknownTypes(const Reporter& reporter) {
  return [&reporter](absl::string_view start) {
    const absl::Status status = ParseGguf(start).status();
    if (absl::IsUnimplemented(status)) {
      reporter.notice(
          absl::StrCat("motley cannot run this model: ", status.message()));
    }
    return absl::OkStatus();
  };
}

}  // namespace motley::hub
