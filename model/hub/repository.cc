#include "model/hub/repository.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/atomic_file.h"
#include "base/status.h"
#include "model/hub/json.h"
#include "model/hub/names.h"

namespace motley::hub {
namespace {

constexpr int kMaxPages = 200;
constexpr int64_t kMaxFileBytes = int64_t{1} << 42;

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

absl::StatusOr<Repository> Repository::Open(const std::string& name,
                                            const Reporter& reporter) {
  constexpr char kVariable[] = "HF_ENDPOINT";
  ASSIGN_OR_RETURN(const std::string endpoint,
                   ReadEndpoint(kVariable, "https://huggingface.co"));
  const std::string token = Environment("HF_TOKEN");
  if (!absl::c_all_of(token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(
        "HF_TOKEN has characters that no token has. Copy the token again.");
  }
  // The hub refuses, rather than admit that a repository does not exist.
  const std::string if_refused = absl::StrCat(
      "Check the name. For a private or gated model, accept its terms and ",
      token.empty() ? "set HF_TOKEN." : "check that HF_TOKEN may read it.");
  Repository repository(
      name, Downloader({endpoint, kVariable, token}, if_refused, reporter));
  RETURN_IF_ERROR(WithContext(repository.List(), "cannot list " + name));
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
    ASSIGN_OR_RETURN(
        const std::string body,
        hub_.GetJson(absl::StrCat("/api/models/", name_, "/tree/main", query)));
    RETURN_IF_ERROR(AddPage(body));
    query = NextQuery(hub_.link());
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
    const std::string route =
        absl::StrCat("/", name_, "/resolve/main/", EscapePath(path));
    RETURN_IF_ERROR(
        WithContext(hub_.GetFile(route, files_.at(path), local(path), inspect),
                    absl::StrCat("cannot download ", path, " of ", name_)));
  }
  return absl::OkStatus();
}

}  // namespace motley::hub
