#include "model/hub/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/atomic_file.h"
#include "base/status.h"
#include "model/gguf/gguf_file.h"
#include "model/hub/json.h"

namespace motley {
namespace hub {
namespace {

namespace fs = std::filesystem;

constexpr int kManifestVersion = 1;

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
    quants.clear();
    std::error_code error;
    for (fs::directory_iterator entry(folder_, error), end; entry != end;
         entry.increment(error)) {
      std::string name = entry->path().filename();
      if (name[0] != '.' && MayRun(name)) quants.push_back(std::move(name));
    }
    absl::c_sort(quants, IsBetterQuant);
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
  // Pulling again mends whatever damage is found here.
  const absl::Status absent = absl::NotFoundError(folder);
  const absl::StatusOr<Json> manifest = Json::Read(folder + "manifest.json");
  if (absl::IsDataLoss(manifest.status())) return absent;
  RETURN_IF_ERROR(manifest.status());
  if ((*manifest)["version"].Int().value_or(0) > kManifestVersion) {
    return absl::FailedPreconditionError(
        folder +
        " was written by a newer motley. Update motley, or delete that "
        "folder.");
  }
  const std::vector<Json> files = (*manifest)["files"].Elements();
  if (files.empty()) return absent;
  for (const Json& file : files) {
    const absl::string_view name = file["name"].String();
    const int64_t bytes = SizeOf(absl::StrCat(folder, name));
    if (!absl::EndsWithIgnoreCase(name, ".gguf") || name != BaseName(name) ||
        bytes < 0 || bytes != file["bytes"].Int()) {
      return absent;
    }
  }
  return absl::StrCat(folder, files[0]["name"].String());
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
  return MakeFolder(folder_ + "/.checkpoint");
}

absl::Status Shelf::Publish(const std::string& quant,
                            const std::vector<std::string>& files) const {
  const std::string folder = absl::StrCat(folder_, "/", quant, "/");
  const auto entry = [&](std::string* out, const std::string& file) {
    absl::StrAppendFormat(out, R"({"name": %s, "bytes": %d})", Quoted(file),
                          SizeOf(folder + file));
  };
  const std::string manifest = absl::StrFormat(
      R"({"version": %d, "repository": %s, "quant": %s, "files": [%s]})"
      "\n",
      kManifestVersion, Quoted(repository_), Quoted(quant),
      absl::StrJoin(files, ", ", entry));
  return WriteAtomically(folder + "manifest.json",
                         [&](const ByteSink& sink) { return sink(manifest); });
}

}  // namespace hub

absl::StatusOr<std::string> FindModel(absl::string_view model) {
  const std::string path(model);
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
