#include "model/hub/shelf.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <system_error>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/atomic_file.h"
#include "base/status.h"
#include "model/architectures/encoder_search.h"
#include "model/gguf/gguf_file.h"
#include "model/hub/json.h"
#include "model/hub/store_files.h"

namespace motley::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kManifestVersion = 1;
constexpr char kManifest[] = "manifest.json";
constexpr char kCheckpoint[] = "/.checkpoint";

// A file as the manifest describes it.
struct Entry {
  std::string path;
  int64_t bytes;
  std::string sha256;
};

struct Manifest {
  std::vector<Entry> AllFiles() const {
    std::vector<Entry> all = files;
    if (encoders) all.insert(all.end(), encoders->begin(), encoders->end());
    return all;
  }

  std::vector<Entry> files;
  std::optional<std::vector<Entry>> encoders;  // Unset if never looked for.
};

bool HaveTheirSizes(const std::vector<Entry>& files) {
  return absl::c_all_of(
      files, [](const Entry& file) { return SizeOf(file.path) == file.bytes; });
}

// Those that are there, but are not as described.
absl::StatusOr<std::vector<Entry>> DamagedAmong(const std::vector<Entry>& files,
                                                const Reporter& reporter) {
  std::vector<Entry> damaged;
  for (const Entry& file : files) {
    const int64_t bytes = SizeOf(file.path);
    if (bytes < 0) continue;
    if (bytes == file.bytes) {
      ASSIGN_OR_RETURN(const std::string sha256, Sha256Of(file.path, reporter));
      if (sha256 == file.sha256) continue;
    }
    damaged.push_back(file);
  }
  return damaged;
}

// Keeps those that are cut short. The others are not overwritten in place,
// since a server may have them mapped.
absl::Status Discard(const std::vector<Entry>& damaged) {
  for (const Entry& file : damaged) {
    if (SizeOf(file.path) >= file.bytes && unlink(file.path.c_str()) != 0) {
      return SystemError(file.path);
    }
  }
  return absl::OkStatus();
}

std::optional<std::vector<Entry>> ReadEntries(const Json& list,
                                              const std::string& folder) {
  if (!list.is_array()) return std::nullopt;
  std::vector<Entry> entries;
  for (const Json& file : list.Elements()) {
    const absl::string_view name = file["name"].String();
    const int64_t bytes = file["bytes"].Int().value_or(-1);
    if (!absl::EndsWithIgnoreCase(name, ".gguf") || name != BaseName(name) ||
        bytes < 0) {
      return std::nullopt;
    }
    entries.push_back({absl::StrCat(folder, name), bytes,
                       std::string(file["sha256"].String())});
  }
  return entries;
}

// `folder` ends in a slash. A manifest that is missing or damaged lists
// nothing, since pulling again mends either.
absl::StatusOr<Manifest> ReadManifest(const std::string& folder) {
  const absl::StatusOr<Json> json = Json::ReadOptional(folder + kManifest);
  if (absl::IsDataLoss(json.status())) return Manifest();
  RETURN_IF_ERROR(json.status());
  if ((*json)["version"].Int().value_or(0) > kManifestVersion) {
    return absl::FailedPreconditionError(
        folder +
        " was written by a newer motley. Update motley, or delete that "
        "folder.");
  }
  auto files = ReadEntries((*json)["files"], folder);
  if (!files) return Manifest();
  return Manifest{*std::move(files), ReadEntries((*json)["encoders"], folder)};
}

absl::StatusOr<std::vector<Entry>> EntriesOf(std::vector<StoredFile> files,
                                             const std::string& folder,
                                             const Reporter& reporter) {
  std::vector<Entry> entries;
  for (StoredFile& file : files) {
    const std::string path = folder + file.name;
    if (file.sha256.empty()) {
      ASSIGN_OR_RETURN(file.sha256, Sha256Of(path, reporter));
    }
    entries.push_back({path, SizeOf(path), std::move(file.sha256)});
  }
  return entries;
}

absl::Status WriteManifest(const Manifest& manifest,
                           absl::string_view repository,
                           absl::string_view quant, const std::string& folder) {
  const auto entry = [](std::string* out, const Entry& file) {
    absl::StrAppendFormat(out, R"({"name": %s, "bytes": %d, "sha256": %s})",
                          Quoted(BaseName(file.path)), file.bytes,
                          Quoted(file.sha256));
  };
  std::string text = absl::StrFormat(
      R"({"version": %d, "repository": %s, "quant": %s, "files": [%s])",
      kManifestVersion, Quoted(repository), Quoted(quant),
      absl::StrJoin(manifest.files, ", ", entry));
  if (manifest.encoders) {
    absl::StrAppendFormat(&text, R"(, "encoders": [%s])",
                          absl::StrJoin(*manifest.encoders, ", ", entry));
  }
  text += "}\n";
  return WriteAtomically(folder + kManifest,
                         [&](const ByteSink& sink) { return sink(text); });
}

}  // namespace

absl::StatusOr<Shelf> Shelf::For(const ModelName& name) {
  ASSIGN_OR_RETURN(const std::string root, StoreFolder(kHubFolder));
  // The hub ignores case.
  return Shelf(name.repository,
               absl::StrCat(root, "/", absl::AsciiStrToLower(name.repository)));
}

absl::StatusOr<std::string> Shelf::Find(const std::string& quant) const {
  std::vector<std::string> quants = {quant};
  if (quant.empty()) {
    quants = Quants();
    std::erase_if(quants, [](const std::string& q) { return !MayRun(q); });
  }
  for (const std::string& candidate : quants) {
    absl::StatusOr<std::string> path = FindExactly(candidate);
    if (absl::IsNotFound(path.status())) continue;
    // A model that motley cannot run is found only by its full name.
    if (!path.ok() || !quant.empty() ||
        !absl::IsUnimplemented(GgufFile::Open(*path).status())) {
      return path;
    }
  }
  const std::string name =
      absl::StrCat(repository_, quant.empty() ? "" : ":", quant);
  return absl::NotFoundError(absl::StrFormat(
      "%s is neither a file nor a model in the store. Check the path, or run "
      "`motley pull %s`.",
      name, name));
}

std::string Shelf::FolderOf(const std::string& quant) const {
  return absl::StrCat(folder_, "/", quant, "/");
}

absl::StatusOr<std::string> Shelf::FindExactly(const std::string& quant) const {
  const std::string folder = FolderOf(quant);
  ASSIGN_OR_RETURN(const Manifest manifest, ReadManifest(folder));
  if (manifest.files.empty() || !HaveTheirSizes(manifest.files)) {
    return absl::NotFoundError(folder);
  }
  return manifest.files[0].path;
}

bool Shelf::MayLackExtras(const std::string& quant) const {
  const absl::StatusOr<Manifest> manifest = ReadManifest(FolderOf(quant));
  if (!manifest.ok() || manifest->files.empty()) return false;
  if (manifest->encoders) return !HaveTheirSizes(*manifest->encoders);
  const absl::StatusOr<GgufFile> file = GgufFile::Open(manifest->files[0].path);
  return file.ok() &&
         TakesImages(
             file->metadata().String("general.architecture").value_or(""));
}

std::vector<std::string> Shelf::Quants() const {
  std::vector<std::string> quants = PathsBelow(folder_, 1);
  absl::c_sort(quants, IsBetterQuant);
  return quants;
}

absl::StatusOr<std::vector<std::string>> Shelf::DamagedFiles(
    const std::string& quant, const Reporter& reporter) const {
  ASSIGN_OR_RETURN(const Manifest manifest, ReadManifest(FolderOf(quant)));
  ASSIGN_OR_RETURN(const auto damaged, DamagedAmong(manifest.files, reporter));
  std::vector<std::string> paths;
  paths.reserve(damaged.size());
  for (const Entry& file : damaged) paths.push_back(file.path);
  return paths;
}

absl::StatusOr<bool> Shelf::DropDamagedEncoder(const std::string& quant,
                                               const Reporter& reporter) const {
  const auto look = [&]() -> absl::StatusOr<std::vector<Entry>> {
    ASSIGN_OR_RETURN(const Manifest manifest, ReadManifest(FolderOf(quant)));
    return DamagedAmong(manifest.encoders.value_or(std::vector<Entry>()),
                        reporter);
  };
  ASSIGN_OR_RETURN(std::vector<Entry> damaged, look());
  if (damaged.empty()) return false;
  reporter.notice(damaged.front().path + " is damaged. Fetching it again.");
  ASSIGN_OR_RETURN(const FileDescriptor lock, Lock(reporter));
  // Another pull may have just mended it.
  ASSIGN_OR_RETURN(damaged, look());
  RETURN_IF_ERROR(Discard(damaged));
  return true;
}

absl::Status Shelf::DropCheckpoint(const Reporter& reporter) const {
  const std::string path = folder_ + kCheckpoint;
  std::error_code error;
  if (!fs::exists(path, error)) return absl::OkStatus();
  ASSIGN_OR_RETURN(const FileDescriptor lock, Lock(reporter));
  fs::remove_all(path, error);
  return error ? SystemError(path, error.value()) : absl::OkStatus();
}

absl::StatusOr<FileDescriptor> Shelf::Lock(const Reporter& reporter) const {
  return LockFolder(folder_, repository_, reporter);
}

absl::StatusOr<std::string> Shelf::ModelFolder(const std::string& quant) const {
  return MakeFolder(absl::StrCat(folder_, "/", quant));
}

absl::StatusOr<std::string> Shelf::CheckpointFolder() const {
  return MakeFolder(folder_ + kCheckpoint);
}

absl::Status Shelf::Publish(const std::string& quant,
                            std::vector<StoredFile> files,
                            const Reporter& reporter) const {
  const std::string folder = FolderOf(quant);
  Manifest manifest;
  ASSIGN_OR_RETURN(manifest.files,
                   EntriesOf(std::move(files), folder, reporter));
  return WriteManifest(manifest, repository_, quant, folder);
}

absl::Status Shelf::SetEncoders(const std::string& quant,
                                std::vector<StoredFile> encoders,
                                const Reporter& reporter) const {
  if (encoders.empty() && !MayLackExtras(quant)) return absl::OkStatus();
  const std::string folder = FolderOf(quant);
  ASSIGN_OR_RETURN(Manifest manifest, ReadManifest(folder));
  ASSIGN_OR_RETURN(manifest.encoders,
                   EntriesOf(std::move(encoders), folder, reporter));
  return WriteManifest(manifest, repository_, quant, folder);
}

absl::Status Shelf::WithdrawIfDamaged(const std::string& quant,
                                      const Reporter& reporter) const {
  const std::string folder = FolderOf(quant);
  ASSIGN_OR_RETURN(const Manifest listed, ReadManifest(folder));
  ASSIGN_OR_RETURN(const auto damaged, DamagedAmong(listed.files, reporter));
  if (damaged.empty()) return absl::OkStatus();
  const std::string manifest = folder + kManifest;
  if (unlink(manifest.c_str()) != 0) return SystemError(manifest);
  return Discard(damaged);
}

absl::StatusOr<ShelvedModel> DescribeShelved(const std::string& root,
                                             std::string path) {
  const std::string folder = absl::StrCat(root, "/", path, "/");
  path[path.rfind('/')] = ':';
  ASSIGN_OR_RETURN(ModelName name, ParseModelName(path));
  ASSIGN_OR_RETURN(const Shelf shelf, Shelf::For(name));
  ShelvedModel model = {.manifest = folder + kManifest};
  ASSIGN_OR_RETURN(model.path, shelf.Find(name.quant));
  ASSIGN_OR_RETURN(const Manifest listed, ReadManifest(folder));
  for (const Entry& file : listed.AllFiles()) {
    model.bytes += std::max<int64_t>(SizeOf(file.path), 0);
  }
  // Only the manifest keeps the name's case.
  ASSIGN_OR_RETURN(const Json manifest, Json::Read(folder + kManifest));
  const absl::string_view typed = manifest["repository"].String();
  if (absl::EqualsIgnoreCase(typed, name.repository)) {
    name.repository = std::string(typed);
  }
  model.name = absl::StrCat(name.repository, ":", name.quant);
  return model;
}

}  // namespace motley::hub
