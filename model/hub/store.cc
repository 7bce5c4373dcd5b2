#include "model/hub/store.h"

#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "model/hub/json.h"
#include "model/hub/names.h"
#include "model/hub/shelf.h"
#include "model/hub/store_files.h"

namespace motley {
namespace hub {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<ListedModel> Describe(const std::string& root,
                                     const std::string& path) {
  ASSIGN_OR_RETURN(const ShelvedModel model, DescribeShelved(root, path));
  return ListedModel{.name = model.name,
                     .path = model.path,
                     .bytes = model.bytes,
                     .in_own_store = true,
                     .manifest = model.manifest};
}

ListedModel Describe(const OllamaModel& model) {
  const OllamaPlace& place = model.place;
  return {place.name.ToString(), model.weights,  model.bytes,
          place.in_own_store,    place.manifest, model};
}

absl::StatusOr<ListedModel> FindOnShelf(const ModelName& name) {
  ASSIGN_OR_RETURN(const Shelf shelf, Shelf::For(name));
  ASSIGN_OR_RETURN(const fs::path path, shelf.Find(name.quant));
  ASSIGN_OR_RETURN(const std::string root, StoreFolder(kHubFolder));
  return Describe(root, path.parent_path().lexically_relative(root).string());
}

// Nothing if `model` is meant for no store. An error is why the store that it
// is meant for lacks it.
absl::StatusOr<std::optional<ListedModel>> LookInStores(
    absl::string_view model) {
  absl::Status absent;
  const bool only_ollama = IsOnlyOllamaName(model);
  if (const auto name = ParseModelName(model); name.ok() && !only_ollama) {
    const absl::StatusOr<ListedModel> found = FindOnShelf(*name);
    if (found.ok()) return *found;
    absent = found.status();
  }
  if (const auto name = ParseOllamaName(model)) {
    const absl::StatusOr<OllamaModel> found = FindOllamaModel(*name);
    if (found.ok()) return Describe(*found);
    if (only_ollama || !absl::IsNotFound(found.status())) {
      absent = found.status();
    }
  }
  RETURN_IF_ERROR(absent);
  return std::nullopt;
}

}  // namespace
}  // namespace hub

absl::StatusOr<FoundModel> FindModelAndSettings(absl::string_view model) {
  const std::string path(model);
  struct stat info = {};
  const int error = stat(path.c_str(), &info) == 0 ? 0 : errno;
  if (error == 0 && !S_ISDIR(info.st_mode)) return FoundModel{path};

  const auto stored = hub::LookInStores(model);
  if (stored.ok() && *stored) {
    return FoundModel{(*stored)->path, (*stored)->ollama};
  }
  const absl::Status& absent = stored.status();
  const bool meant_as_path =
      error == 0 || absl::EndsWithIgnoreCase(model, ".gguf");
  if (!absl::IsNotFound(absent) || !meant_as_path) RETURN_IF_ERROR(absent);
  if (error == 0) {
    return absl::InvalidArgumentError(
        path +
        " is a directory. Name a GGUF file, or make one from a checkpoint with "
        "`motley convert`.");
  }
  const absl::Status status = SystemError(path, error);
  return absl::Status(
      status.code(),
      absl::StrCat(status.message(),
                   ". Name a GGUF file, or a model that `motley list` shows."));
}

absl::StatusOr<std::string> FindModel(absl::string_view model) {
  ASSIGN_OR_RETURN(const FoundModel found, FindModelAndSettings(model));
  return found.path;
}

absl::StatusOr<ListedModel> FindListedModel(absl::string_view name) {
  ASSIGN_OR_RETURN(std::optional<ListedModel> model, hub::LookInStores(name));
  if (model) return *std::move(model);
  return absl::NotFoundError(
      absl::StrCat(hub::Quoted(name), " is not the name of a stored model."));
}

std::vector<ListedModel> ListModels(const Reporter& reporter) {
  std::vector<ListedModel> models;
  const auto pass_over = [&](const absl::Status& status) {
    reporter.notice(absl::StrCat("Passing over ", status.message()));
  };
  if (const auto root = hub::StoreFolder(hub::kHubFolder); root.ok()) {
    for (const std::string& path : hub::PathsBelow(*root, 3)) {
      const absl::StatusOr<ListedModel> model = hub::Describe(*root, path);
      if (model.ok()) {
        models.push_back(*model);
      } else if (!absl::IsNotFound(model.status())) {
        pass_over(WithContext(model.status(), path));
      }
    }
  }
  for (const hub::OllamaPlace& place : hub::OllamaPlaces()) {
    const absl::StatusOr<hub::OllamaModel> model = hub::OpenOllamaModel(place);
    if (model.ok()) {
      models.push_back(hub::Describe(*model));
    } else {
      pass_over(model.status());
    }
  }
  absl::c_for_each(hub::UnreadableOllamaStores(), reporter.notice);
  return models;
}

}  // namespace motley
