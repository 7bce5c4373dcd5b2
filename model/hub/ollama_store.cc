#include "model/hub/ollama_store.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "model/hub/http.h"
#include "model/hub/json.h"
#include "model/hub/ollama_manifest.h"
#include "model/hub/store_files.h"

namespace motley::hub {
namespace {

// From HOST/OWNER/MODEL/TAG.
std::optional<OllamaName> NameOfPath(std::string path) {
  path[path.rfind('/')] = ':';
  return ParseOllamaName(path);
}

absl::Status Damaged(const OllamaPlace& place, absl::string_view how) {
  return absl::DataLossError(absl::StrCat(
      how, ". Run `", place.in_own_store ? "motley" : "ollama", " pull ",
      place.in_own_store ? place.name.ForPull() : place.name.ToString(), "`."));
}

absl::StatusOr<OllamaModel> Open(const OllamaPlace& place) {
  const absl::StatusOr<Json> manifest = Json::Read(place.manifest);
  if (!absl::IsDataLoss(manifest.status())) RETURN_IF_ERROR(manifest.status());
  const auto blobs = ReadOllamaManifest(manifest.value_or(Json()));
  if (absl::IsDataLoss(blobs.status())) {
    return Damaged(place, place.manifest + " is damaged");
  }
  RETURN_IF_ERROR(blobs.status());

  OllamaModel model = {.place = place};
  for (const OllamaBlob& blob : *blobs) {
    model.bytes += blob.bytes;
    const std::string file = PathOf(place, blob);
    if (blob.kind == "projector") model.projector = file;
    for (const auto& [kind, path] : {std::pair("model", &model.weights),
                                     std::pair("params", &model.params),
                                     std::pair("system", &model.system),
                                     std::pair("messages", &model.messages)}) {
      if (blob.kind != kind) continue;
      *path = file;
      if (access(path->c_str(), R_OK) != 0 && errno == EACCES) {
        return SystemError(*path);
      }
      if (SizeOf(*path) != blob.bytes) {
        return Damaged(place, *path + " is missing or has the wrong size");
      }
    }
  }
  return model;
}

}  // namespace

std::string PathOf(const OllamaPlace& place, const OllamaBlob& blob) {
  return absl::StrCat(place.blobs, "/", blob.file_name());
}

std::vector<std::string> OllamaStores() {
  if (const std::string set = Environment("OLLAMA_MODELS"); !set.empty()) {
    std::error_code ignored;
    return {std::filesystem::absolute(set, ignored).string()};
  }
  // On Linux, Ollama's installer runs it as a user of its own.
  std::vector<std::string> stores;
  for (const std::string& home :
       {Environment("HOME"), std::string("/usr/share/ollama")}) {
    std::string store = home + "/.ollama/models";
    if (!home.empty() && (stores.empty() || stores[0] != store)) {
      stores.push_back(std::move(store));
    }
  }
  return stores;
}

absl::StatusOr<OllamaPlace> OwnPlaceFor(const OllamaName& name) {
  ASSIGN_OR_RETURN(std::string folder, StoreFolder(kOllamaFolder));
  folder += absl::AsciiStrToLower(
      absl::StrCat("/", name.owner, "/", name.model, "/", name.tag));
  return OllamaPlace{name, folder + "/manifest.json", folder, true};
}

std::vector<OllamaPlace> OllamaPlaces() {
  std::vector<OllamaPlace> places;
  if (const auto own = StoreFolder(kOllamaFolder); own.ok()) {
    for (const std::string& path : PathsBelow(*own, 3)) {
      const auto name = NameOfPath(absl::StrCat(kOllamaRegistry, "/", path));
      if (!name) continue;
      const absl::StatusOr<OllamaPlace> place = OwnPlaceFor(*name);
      if (place.ok() && SizeOf(place->manifest) >= 0) places.push_back(*place);
    }
  }
  for (const std::string& store : OllamaStores()) {
    for (const std::string& path : PathsBelow(store + "/manifests", 4)) {
      if (const std::optional<OllamaName> name = NameOfPath(path)) {
        places.push_back({*name, absl::StrCat(store, "/manifests/", path),
                          store + "/blobs"});
      }
    }
  }
  return places;
}

absl::StatusOr<OllamaModel> OpenOllamaModel(const OllamaPlace& place) {
  absl::StatusOr<OllamaModel> model = Open(place);
  RETURN_IF_ERROR(WithContext(model.status(), place.name.ToString()));
  return model;
}

absl::StatusOr<OllamaModel> FindOllamaModel(const OllamaName& name) {
  absl::Status failure;
  for (const OllamaPlace& place : OllamaPlaces()) {
    if (!absl::EqualsIgnoreCase(place.name.ToString(), name.ToString())) {
      continue;
    }
    absl::StatusOr<OllamaModel> model = OpenOllamaModel(place);
    if (model.ok()) return model;
    failure.Update(model.status());
  }
  RETURN_IF_ERROR(failure);
  std::vector<std::string> sentences = UnreadableOllamaStores();
  sentences.insert(
      sentences.begin(),
      absl::StrFormat(
          "%s is neither a file nor a model in motley's store or Ollama's "
          "(%s). Check the name with `motley list`, set OLLAMA_MODELS, or run "
          "`motley pull %s`.",
          name.ToString(), absl::StrJoin(OllamaStores(), ", "),
          name.ForPull()));
  return absl::NotFoundError(absl::StrJoin(sentences, " "));
}

std::vector<std::string> UnreadableOllamaStores() {
  std::vector<std::string> lines;
  for (const std::string& store : OllamaStores()) {
    if (access((store + "/manifests").c_str(), R_OK | X_OK) != 0 &&
        errno == EACCES) {
      lines.push_back("You may not read " + store +
                      "; joining the group that owns it usually helps.");
    }
  }
  return lines;
}

}  // namespace motley::hub
