#include "model/hub/store.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <system_error>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/atomic_file.h"
#include "base/status.h"
#include "base/units.h"
#include "model/gguf/gguf_file.h"
#include "model/hub/json.h"

namespace motley {
namespace hub {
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

absl::StatusOr<fs::path> StoreRoot() {
  for (const auto& [variable, below] :
       {std::pair("MOTLEY_MODELS", ""),
        std::pair("XDG_DATA_HOME", "motley/models"),
        std::pair("HOME", ".local/share/motley/models")}) {
    const char* value = std::getenv(variable);
    if (value == nullptr || *value == '\0') continue;
    std::error_code error;
    const fs::path base = fs::absolute(value, error);
    if (error) return SystemError(value, error.value());
    return base / below;
  }
  return absl::FailedPreconditionError(
      "there is nowhere to keep models, as HOME is not set. Set MOTLEY_MODELS "
      "to a folder.");
}

absl::StatusOr<std::string> MakeFolder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (!error) return path;
  return absl::FailedPreconditionError(absl::StrFormat(
      "cannot create %s: %s. Set MOTLEY_MODELS to a folder that you can write.",
      path, error.message()));
}

// -1 if there is no such file.
int64_t SizeOf(const std::string& path) {
  struct stat info = {};
  return stat(path.c_str(), &info) == 0 ? info.st_size : -1;
}

absl::StatusOr<std::string> Sha256Of(const std::string& path,
                                     const Reporter& reporter) {
  const FileDescriptor fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid()) return SystemError(path);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(
      EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr);
  Progress progress = {"Checking", BaseName(path), 0, SizeOf(path)};
  std::string buffer(kMiB, '\0');
  while (const ssize_t bytes = read(fd.get(), buffer.data(), buffer.size())) {
    if (bytes < 0) return SystemError(path);
    EVP_DigestUpdate(hash.get(), buffer.data(), bytes);
    progress.done_bytes += bytes;
    reporter.progress(progress);
  }
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned int length = 0;
  EVP_DigestFinal_ex(hash.get(), digest, &length);
  return absl::BytesToHexString(
      {reinterpret_cast<const char*>(digest), length});
}

// `folder` ends in a slash. A manifest that is missing or damaged lists
// nothing, since pulling again mends either.
absl::StatusOr<std::vector<Entry>> ReadManifest(const std::string& folder) {
  std::vector<Entry> entries;
  const absl::StatusOr<Json> manifest = Json::ReadOptional(folder + kManifest);
  if (absl::IsDataLoss(manifest.status())) return entries;
  RETURN_IF_ERROR(manifest.status());
  if ((*manifest)["version"].Int().value_or(0) > kManifestVersion) {
    return absl::FailedPreconditionError(
        folder +
        " was written by a newer motley. Update motley, or delete that "
        "folder.");
  }
  for (const Json& file : (*manifest)["files"].Elements()) {
    const absl::string_view name = file["name"].String();
    const int64_t bytes = file["bytes"].Int().value_or(-1);
    if (!absl::EndsWithIgnoreCase(name, ".gguf") || name != BaseName(name) ||
        bytes < 0) {
      return std::vector<Entry>();
    }
    entries.push_back({absl::StrCat(folder, name), bytes,
                       std::string(file["sha256"].String())});
  }
  return entries;
}

}  // namespace

absl::StatusOr<Shelf> Shelf::For(const ModelName& name) {
  ASSIGN_OR_RETURN(const fs::path root, StoreRoot());
  // The hub ignores case.
  return Shelf(name.repository,
               root / "huggingface" / absl::AsciiStrToLower(name.repository));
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

absl::StatusOr<std::string> Shelf::FindExactly(const std::string& quant) const {
  const std::string folder = absl::StrCat(folder_, "/", quant, "/");
  ASSIGN_OR_RETURN(const std::vector<Entry> files, ReadManifest(folder));
  if (files.empty() || absl::c_any_of(files, [](const Entry& file) {
        return SizeOf(file.path) != file.bytes;
      })) {
    return absl::NotFoundError(folder);
  }
  return files[0].path;
}

std::vector<std::string> Shelf::Quants() const {
  std::vector<std::string> quants;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error), end; entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (name[0] != '.') quants.push_back(std::move(name));
  }
  absl::c_sort(quants, IsBetterQuant);
  return quants;
}

absl::StatusOr<std::vector<std::string>> Shelf::DamagedFiles(
    const std::string& quant, const Reporter& reporter) const {
  ASSIGN_OR_RETURN(const std::vector<Entry> files,
                   ReadManifest(absl::StrCat(folder_, "/", quant, "/")));
  std::vector<std::string> damaged;
  for (const Entry& file : files) {
    const int64_t bytes = SizeOf(file.path);
    if (bytes < 0) continue;
    if (bytes == file.bytes) {
      ASSIGN_OR_RETURN(const std::string sha256, Sha256Of(file.path, reporter));
      if (sha256 == file.sha256) continue;
    }
    damaged.push_back(file.path);
  }
  return damaged;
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
  RETURN_IF_ERROR(MakeFolder(folder_).status());
  const std::string path = folder_ + "/.lock";
  FileDescriptor fd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!fd.valid()) return SystemError(path);
  if (flock(fd.get(), LOCK_EX | LOCK_NB) == 0) return fd;
  if (errno == EWOULDBLOCK) {
    reporter.notice("Waiting for another pull of " + repository_ + ".");
  }
  while (flock(fd.get(), LOCK_EX) != 0) {
    if (errno != EINTR) return SystemError(path);
  }
  return fd;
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
  const std::string folder = absl::StrCat(folder_, "/", quant, "/");
  for (StoredFile& file : files) {
    if (!file.sha256.empty()) continue;
    ASSIGN_OR_RETURN(file.sha256, Sha256Of(folder + file.name, reporter));
  }
  const auto entry = [&](std::string* out, const StoredFile& file) {
    absl::StrAppendFormat(out, R"({"name": %s, "bytes": %d, "sha256": "%s"})",
                          Quoted(file.name), SizeOf(folder + file.name),
                          file.sha256);
  };
  const std::string manifest = absl::StrFormat(
      R"({"version": %d, "repository": %s, "quant": %s, "files": [%s]})"
      "\n",
      kManifestVersion, Quoted(repository_), Quoted(quant),
      absl::StrJoin(files, ", ", entry));
  return WriteAtomically(folder + kManifest,
                         [&](const ByteSink& sink) { return sink(manifest); });
}

absl::Status Shelf::WithdrawIfDamaged(const std::string& quant,
                                      const Reporter& reporter) const {
  const std::string folder = absl::StrCat(folder_, "/", quant, "/");
  ASSIGN_OR_RETURN(const auto damaged, DamagedFiles(quant, reporter));
  if (damaged.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<Entry> files, ReadManifest(folder));
  const std::string manifest = folder + kManifest;
  if (unlink(manifest.c_str()) != 0) return SystemError(manifest);
  // Not overwritten in place, since a server may have the file mapped.
  for (const Entry& file : files) {
    if (absl::c_linear_search(damaged, file.path) &&
        SizeOf(file.path) >= file.bytes && unlink(file.path.c_str()) != 0) {
      return SystemError(file.path);
    }
  }
  return absl::OkStatus();
}

}  // namespace hub

absl::StatusOr<std::string> FindModel(absl::string_view model) {
  std::string path(model);
  struct stat info = {};
  const int error = stat(path.c_str(), &info) == 0 ? 0 : errno;
  if (error == 0 && !S_ISDIR(info.st_mode)) return path;

  const absl::StatusOr<hub::ModelName> name = hub::ParseModelName(model);
  if (name.ok()) {
    ASSIGN_OR_RETURN(const hub::Shelf shelf, hub::Shelf::For(*name));
    absl::StatusOr<std::string> found = shelf.Find(name->quant);
    const bool meant_as_path =
        error == 0 || absl::EndsWithIgnoreCase(model, ".gguf");
    if (!absl::IsNotFound(found.status()) || !meant_as_path) return found;
  }
  if (error == 0) {
    return absl::InvalidArgumentError(
        path +
        " is a directory. Name a GGUF file, or make one from a checkpoint with "
        "`motley convert`.");
  }
  const absl::Status status = SystemError(path, error);
  return absl::Status(
      status.code(),
      absl::StrCat(
          status.message(),
          ". Name a GGUF file, or a pulled model as OWNER/NAME[:QUANT]."));
}

}  // namespace motley
