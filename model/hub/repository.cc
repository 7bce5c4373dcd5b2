#include "model/hub/repository.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/atomic_file.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "base/units.h"
#include "model/hub/json.h"
#include "model/hub/names.h"

namespace motley::hub {
namespace {

constexpr int kMaxPages = 200;
constexpr int kMaxFailures = 5;  // In a row, with nothing gained.
constexpr int64_t kMaxPauseSeconds = 60;
constexpr int64_t kMaxFileBytes = int64_t{1} << 42;
constexpr int64_t kInspectedBytes = 32 * kMiB;

bool IsSafePath(absl::string_view path) {
  for (const absl::string_view part : absl::StrSplit(path, '/')) {
    if (part.empty() || part.size() > 200 || part[0] == '.' ||
        absl::c_any_of(part, absl::ascii_iscntrl)) {
      return false;
    }
  }
  return true;
}

// The hub masks the digests of files that the user may not download.
std::string DigestOf(const Json& entry) {
  const absl::string_view digest = entry["lfs"].Or(entry)["oid"].String();
  const bool valid = (digest.size() == 40 || digest.size() == 64) &&
                     absl::c_all_of(digest, absl::ascii_isxdigit);
  return valid ? absl::AsciiStrToLower(digest) : "";
}

// The query of the next page in a Link header, or nothing. The rest of the
// address is not used: a mirror's links may lead back to the hub.
std::string NextQuery(absl::string_view header) {
  for (const absl::string_view link : absl::StrSplit(header, '<')) {
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(link, '>');
    const size_t query = parts.first.find('?');
    if (query != absl::string_view::npos &&
        absl::StrContains(parts.second, "next")) {
      return std::string(parts.first.substr(query));
    }
  }
  return "";
}

}  // namespace

Repository::Repository(std::string name, std::string endpoint,
                       const std::string& token, Reporter reporter)
    : name_(std::move(name)),
      endpoint_(std::move(endpoint)),
      has_token_(!token.empty()),
      reporter_(std::move(reporter)),
      http_(endpoint_, token) {}

absl::StatusOr<Repository> Repository::Open(const std::string& name,
                                            const Reporter& reporter) {
  std::string endpoint = Environment("HF_ENDPOINT");
  if (endpoint.empty()) endpoint = "https://huggingface.co";
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    return absl::InvalidArgumentError(
        "HF_ENDPOINT is not a web address. Begin it with https:// or http://.");
  }
  const std::string token = Environment("HF_TOKEN");
  if (!absl::c_all_of(token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(
        "HF_TOKEN has characters that no token has. Copy the token again.");
  }
  Repository repository(name, endpoint, token, reporter);
  RETURN_IF_ERROR(WithContext(repository.WithRemedy(repository.List()),
                              "cannot list " + name));
  return repository;
}

std::vector<std::string> Repository::Paths() const {
  std::vector<std::string> paths;
  paths.reserve(files_.size());
  for (const auto& [path, file] : files_) paths.push_back(path);
  return paths;
}

std::string Repository::Sha256(const std::string& path) const {
  const std::string& digest = files_.at(path).digest;
  return digest.size() == 64 ? digest : "";
}

absl::Status Repository::List() {
  std::string query = "?recursive=true";
  for (int page = 0; page < kMaxPages; ++page) {
    std::string body;
    const HttpRequest request = {
        .url =
            absl::StrCat(endpoint_, "/api/models/", name_, "/tree/main", query),
        .receive = [&](int64_t /*offset*/, absl::string_view bytes) {
          absl::StrAppend(&body, bytes);
          if (body.size() <= Json::kMaxBytes) return absl::OkStatus();
          return absl::DataLossError("the list is endless. Check HF_ENDPOINT.");
        }};
    RETURN_IF_ERROR(Retry([&](int64_t& /*bytes*/) {
      body.clear();
      return http_.Get(request);
    }));
    RETURN_IF_ERROR(AddPage(body));
    query = NextQuery(http_.link());
    if (query.empty()) return absl::OkStatus();
  }
  return absl::DataLossError(absl::StrCat("the list has over ", kMaxPages,
                                          " pages. Check HF_ENDPOINT."));
}

absl::Status Repository::AddPage(absl::string_view text) {
  const absl::StatusOr<Json> page = Json::Parse(text, "the list");
  if (!page.ok() || !page->is_array()) {
    return absl::DataLossError(
        "the answer is not a list of files. Check HF_ENDPOINT, and whether "
        "this network wants you to sign in.");
  }
  for (const Json& entry : page->Elements()) {
    const RemoteFile file = {
        .path = std::string(entry["path"].String()),
        .bytes = entry["lfs"]["size"].Or(entry["size"]).Int().value_or(-1),
        .digest = DigestOf(entry)};
    if (entry["type"].String() == "file" && IsSafePath(file.path) &&
        file.bytes >= 0 && file.bytes <= kMaxFileBytes) {
      files_[file.path] = file;
    }
  }
  return absl::OkStatus();
}

absl::Status Repository::Download(const std::vector<std::string>& paths,
                                  const std::string& folder,
                                  const Inspector& inspect) {
  const auto local = [&](absl::string_view path) {
    return absl::StrCat(folder, "/", BaseName(path));
  };
  int64_t missing_bytes = 0;
  for (const std::string& path : paths) {
    missing_bytes += PartialFile::MissingBytes(files_.at(path), local(path));
  }
  RETURN_IF_ERROR(CheckFreeSpace(local(""), missing_bytes));
  for (const std::string& path : paths) {
    RETURN_IF_ERROR(
        WithContext(DownloadFile(files_.at(path), local(path), inspect),
                    absl::StrCat("cannot download ", path, " of ", name_)));
  }
  return absl::OkStatus();
}

absl::Status Repository::DownloadFile(const RemoteFile& remote,
                                      const std::string& path,
                                      Inspector inspect) {
  ASSIGN_OR_RETURN(PartialFile file,
                   PartialFile::Open(remote, path, reporter_));
  // Without a digest, nothing shows that old bytes are of this version.
  if (remote.digest.empty()) RETURN_IF_ERROR(file.Restart());
  while (true) {
    const bool resumed = file.bytes() > 0;
    RETURN_IF_ERROR(WithRemedy(Retry([&](int64_t& bytes) {
      absl::Status status = FetchRest(remote, file, inspect);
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

absl::Status Repository::FetchRest(const RemoteFile& remote, PartialFile& file,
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
      {.url = absl::StrCat(endpoint_, "/", name_, "/resolve/main/",
                           EscapePath(remote.path)),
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
                             remote.bytes});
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

absl::Status Repository::Retry(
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
    absl::SleepFor(std::max(absl::Milliseconds(125 << failures),
                            absl::Seconds(std::min(http_.retry_after_seconds(),
                                                   kMaxPauseSeconds))));
  }
}

absl::Status Repository::WithRemedy(const absl::Status& status) const {
  const auto with = [&](absl::string_view remedy) {
    return absl::Status(status.code(),
                        absl::StrCat(status.message(), ". ", remedy));
  };
  if (absl::IsUnavailable(status)) {
    return with(
        "Check the network and HF_ENDPOINT, then run the same command again; "
        "it resumes.");
  }
  if (absl::IsNotFound(status))
    return with("It was not found; check the name.");
  // The hub refuses, rather than admit that a repository does not exist.
  if (absl::IsPermissionDenied(status)) {
    return with(absl::StrCat(
        "Check the name. For a private or gated model, accept its terms and ",
        has_token_ ? "check that HF_TOKEN may read it." : "set HF_TOKEN."));
  }
  return status;
}

}  // namespace motley::hub
