#include "model/hub/catalog.h"

#include <openssl/sha.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/atomic_file.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "base/units.h"
#include "model/hub/json.h"
#include "model/hub/names.h"
#include "model/hub/ollama_pull.h"
#include "model/hub/pull.h"
#include "model/hub/store_files.h"

namespace motley {
namespace hub {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<std::string>;

Paths OwnFolders() {
  Paths folders;
  for (const char* name : {kHubFolder, kOllamaFolder}) {
    if (const auto path = StoreFolder(name); path.ok())
      folders.push_back(*path);
  }
  return folders;
}

// Each may itself be a link, which is how a store is moved to another disk.
Paths AllFolders() {
  Paths folders = OwnFolders();
  for (const std::string& store : OllamaStores()) {
    folders.insert(folders.end(), {store + "/manifests", store + "/blobs"});
  }
  return folders;
}

// `path` need not exist.
absl::Status CheckWithin(const Paths& folders, const std::string& path) {
  std::error_code ignored;
  const std::string real = fs::weakly_canonical(path, ignored);
  for (const std::string& folder : folders) {
    const fs::path top = fs::weakly_canonical(folder, ignored);
    if (!top.empty() && absl::StartsWith(real, (top / "").string())) {
      return absl::OkStatus();
    }
  }
  return absl::PermissionDeniedError(
      "A link leads out of the store, and requests do not follow it. Use a "
      "hard link, or name the model on the server's command line.");
}

// All that loading it may open.
Paths FilesOf(const ListedModel& model) {
  Paths files = {model.manifest, model.path};
  if (const auto& ollama = model.ollama) {
    files.insert(files.end(), {ollama->projector, ollama->params,
                               ollama->system, ollama->messages});
    std::erase(files, "");
    return files;
  }
  const fs::path folder = fs::path(model.path).parent_path();
  for (const std::string& name : PathsBelow(folder, 1)) {
    files.push_back(folder / name);
  }
  return files;
}

std::string Sha256OfText(absl::string_view text) {
  unsigned char digest[SHA256_DIGEST_LENGTH];
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         digest);
  return absl::BytesToHexString(
      {reinterpret_cast<const char*>(digest), sizeof(digest)});
}

absl::Time ModifiedTime(const std::string& path) {
  struct stat info = {};
  stat(path.c_str(), &info);
  return absl::TimeFromTimespec(info.st_mtim);
}

absl::StatusOr<CatalogEntry> EntryOf(const ListedModel& model) {
  ASSIGN_OR_RETURN(const auto manifest, MappedMemory::OfFile(model.manifest));
  return CatalogEntry{model, Sha256OfText(manifest.text()),
                      ModifiedTime(model.manifest)};
}

absl::StatusOr<CatalogEntry> ConfinedEntryOf(const ListedModel& model) {
  const Paths folders = AllFolders();
  for (const std::string& file : FilesOf(model)) {
    RETURN_IF_ERROR(WithContext(CheckWithin(folders, file), model.name));
  }
  return EntryOf(model);
}

absl::StatusOr<OllamaPlace> WritablePlaceFor(const OllamaName& name) {
  ASSIGN_OR_RETURN(OllamaPlace place, OwnPlaceFor(name));
  RETURN_IF_ERROR(
      WithContext(CheckWithin(OwnFolders(), place.blobs), name.ToString()));
  return place;
}

// Only one that motley's store can have.
std::optional<OllamaName> RegistryName(absl::string_view text) {
  std::optional<OllamaName> name = ParseOllamaName(text);
  return name && name->host == kOllamaRegistry ? name : std::nullopt;
}

// A model in Ollama's form, wherever its files now are.
struct Image {
  std::string manifest;
  std::vector<OllamaBlob> blobs;
  Paths files;  // One for each blob.
};

absl::StatusOr<Image> ImageOf(const ListedModel& model) {
  Image image;
  ASSIGN_OR_RETURN(const auto stored, MappedMemory::OfFile(model.manifest));
  image.manifest = std::string(stored.text());
  ASSIGN_OR_RETURN(Json json, Json::Parse(image.manifest, model.manifest));
  if (!model.ollama) {
    if (json["files"].Elements().size() > 1) {
      return absl::InvalidArgumentError(
          model.name + " is in several files, which a copy cannot be.");
    }
    std::string layers;
    for (const auto& [key, kind] :
         {std::pair("files", "model"), std::pair("encoders", "projector")}) {
      for (const Json& file : json[key].Elements()) {
        absl::StrAppendFormat(
            &layers,
            R"(%s{"mediaType": "application/vnd.ollama.image.%s", )"
            R"("digest": %s, "size": %d})",
            layers.empty() ? "" : ", ", kind,
            Quoted(absl::StrCat("sha256:", file["sha256"].String())),
            file["bytes"].Int().value_or(-1));
        image.files.push_back(fs::path(model.path)
                                  .replace_filename(std::string(
                                      BaseName(file["name"].String()))));
      }
    }
    image.manifest = R"({"schemaVersion": 2, "layers": [)" + layers + "]}\n";
    ASSIGN_OR_RETURN(json, Json::Parse(image.manifest, model.manifest));
  }
  ASSIGN_OR_RETURN(image.blobs, ReadOllamaManifest(json));
  for (size_t b = image.files.size(); b < image.blobs.size(); ++b) {
    image.files.push_back(PathOf(model.ollama->place, image.blobs[b]));
  }
  return image;
}

absl::Status LinkOrCopy(const std::string& from, const std::string& to,
                        const Reporter& reporter) {
  std::error_code error;
  if (fs::equivalent(from, to, error)) return absl::OkStatus();
  const std::string temporary = to + ".partial";
  fs::remove(temporary, error);
  fs::create_hard_link(fs::canonical(from, error), temporary, error);
  if (!error) fs::rename(temporary, to, error);
  if (!error) return absl::OkStatus();

  ASSIGN_OR_RETURN(const auto file, MappedMemory::OfFile(from));
  const absl::string_view bytes = file.text();
  RETURN_IF_ERROR(CheckFreeSpace(to, std::ssize(bytes)));
  return WriteAtomically(to, [&](const ByteSink& sink) {
    for (size_t at = 0; at < bytes.size(); at += kMiB) {
      RETURN_IF_ERROR(reporter.GoOn());
      RETURN_IF_ERROR(sink(bytes.substr(at, kMiB)));
    }
    return absl::OkStatus();
  });
}

// The manifest goes first, so that what a crash leaves is no model.
absl::Status Remove(const std::string& name, const fs::path& manifest,
                    const fs::path& locked, const Reporter& reporter) {
  const fs::path folder = manifest.parent_path();
  RETURN_IF_ERROR(WithContext(CheckWithin(OwnFolders(), folder), name));
  ASSIGN_OR_RETURN(const FileDescriptor lock,
                   LockFolder(locked, name, reporter));
  std::error_code error;
  fs::remove(manifest, error);
  if (!error) fs::remove_all(folder, error);
  return error ? SystemError(folder.string(), error.value()) : absl::OkStatus();
}

}  // namespace
}  // namespace hub

std::vector<CatalogEntry> ListCatalog() {
  std::vector<CatalogEntry> entries;
  for (const ListedModel& model : ListModels({})) {
    const auto hides_it = [&](const CatalogEntry& earlier) {
      return absl::EqualsIgnoreCase(earlier.name, model.name);
    };
    if (absl::c_any_of(entries, hides_it)) continue;
    absl::StatusOr<CatalogEntry> entry = hub::ConfinedEntryOf(model);
    if (entry.ok()) entries.push_back(*std::move(entry));
  }
  std::ranges::stable_sort(entries, std::greater(), &CatalogEntry::modified);
  return entries;
}

absl::StatusOr<CatalogEntry> FindInCatalog(absl::string_view name) {
  const absl::StatusOr<ListedModel> model = FindListedModel(name);
  if (absl::IsNotFound(model.status())) {
    constexpr size_t kShownBytes = 200;
    return absl::NotFoundError(
        absl::StrCat("model '", name.substr(0, kShownBytes),
                     "' not found. Pull it first; GET /api/tags lists those "
                     "that are here."));
  }
  RETURN_IF_ERROR(model.status());
  return hub::ConfinedEntryOf(*model);
}

absl::StatusOr<CatalogEntry> EntryForCommandLine(const std::string& model) {
  ASSIGN_OR_RETURN(const FoundModel found, FindModelAndSettings(model));
  if (found.path != model) {
    ASSIGN_OR_RETURN(const ListedModel listed, FindListedModel(model));
    ASSIGN_OR_RETURN(CatalogEntry entry, hub::EntryOf(listed));
    entry.name = model;
    return entry;
  }
  CatalogEntry entry;
  entry.name = std::filesystem::path(model).filename();
  entry.path = model;
  entry.bytes = hub::SizeOf(model);
  entry.modified = hub::ModifiedTime(model);
  entry.digest = hub::Sha256OfText(absl::StrCat(
      model, " ", entry.bytes, " ", absl::ToUnixNanos(entry.modified)));
  return entry;
}

absl::Status PullIntoCatalog(const std::string& name,
                             const Reporter& reporter) {
  const absl::StatusOr<ListedModel> present = FindListedModel(name);
  if (present.ok()) RETURN_IF_ERROR(hub::ConfinedEntryOf(*present).status());
  if (present.ok() && !present->in_own_store) {
    reporter.notice(present->name + " is already in Ollama's store.");
    return absl::OkStatus();
  }
  const std::optional<hub::OllamaName> ollama = hub::RegistryName(name);
  if (ollama && (!present.ok() || present->ollama)) {
    RETURN_IF_ERROR(hub::WritablePlaceFor(*ollama).status());
    absl::Status status = hub::PullFromOllama(*ollama, reporter).status();
    if (!absl::IsNotFound(status) || hub::IsOnlyOllamaName(name)) return status;
    reporter.notice("Ollama's registry lacks it. Trying Hugging Face.");
  }
  const std::string on_hub(absl::StripSuffix(name, ":latest"));
  ASSIGN_OR_RETURN(const hub::ModelName parsed, hub::ParseModelName(on_hub));
  ASSIGN_OR_RETURN(const std::string root, hub::StoreFolder(hub::kHubFolder));
  RETURN_IF_ERROR(hub::CheckWithin(
      {root}, absl::StrCat(root, "/", absl::AsciiStrToLower(parsed.repository),
                           "/", parsed.quant)));
  return PullModel({on_hub, reporter}).status();
}

absl::Status CopyInCatalog(const std::string& source,
                           const std::string& destination,
                           const Reporter& reporter) {
  const std::optional<hub::OllamaName> name = hub::RegistryName(destination);
  if (!name) {
    return absl::InvalidArgumentError(
        "The destination is not a name. Write [OWNER/]NAME[:TAG], in letters, "
        "digits, dots, dashes and underscores.");
  }
  ASSIGN_OR_RETURN(const CatalogEntry model, FindInCatalog(source));
  if (const auto old = FindListedModel(destination); old.ok() && !old->ollama) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The destination stands for ", old->name, ". Delete that first."));
  }
  ASSIGN_OR_RETURN(const hub::Image image, hub::ImageOf(model));
  ASSIGN_OR_RETURN(const hub::OllamaPlace place, hub::WritablePlaceFor(*name));
  ASSIGN_OR_RETURN(const FileDescriptor lock,
                   hub::LockFolder(place.blobs, name->ToString(), reporter));
  for (size_t b = 0; b < image.blobs.size(); ++b) {
    const hub::OllamaBlob& blob = image.blobs[b];
    const std::string& file = image.files[b];
    // A model works without its licence or its encoder.
    if (blob.kind != "model" && hub::SizeOf(file) != blob.bytes) continue;
    RETURN_IF_ERROR(hub::CheckWithin(hub::AllFolders(), file));
    RETURN_IF_ERROR(hub::LinkOrCopy(file, hub::PathOf(place, blob), reporter));
  }
  RETURN_IF_ERROR(WriteAtomically(place.manifest, [&](const ByteSink& sink) {
    return sink(image.manifest);
  }));
  return hub::RemoveStaleBlobs(place, image.blobs);
}

absl::Status DeleteFromCatalog(const std::string& name,
                               const Reporter& reporter) {
  const absl::StatusOr<CatalogEntry> model = FindInCatalog(name);
  if (model.ok() && !model->ollama) {
    const std::filesystem::path manifest = model->manifest;
    return hub::Remove(model->name, manifest,
                       manifest.parent_path().parent_path(), reporter);
  }
  // Also one that is damaged, or only half pulled.
  if (const std::optional<hub::OllamaName> own = hub::RegistryName(name)) {
    ASSIGN_OR_RETURN(const hub::OllamaPlace place, hub::OwnPlaceFor(*own));
    if (!hub::PathsBelow(place.blobs, 1).empty()) {
      return hub::Remove(own->ToString(), place.manifest, place.blobs,
                         reporter);
    }
  }
  RETURN_IF_ERROR(model.status());
  return absl::PermissionDeniedError(
      absl::StrCat(model->name,
                   " is in Ollama's store, which motley only reads. Run "
                   "`ollama rm ",
                   model->name, "` with Ollama serving."));
}

}  // namespace motley
