// Finds and lists the models in motley's store and in Ollama's.

#ifndef MOTLEY_MODEL_HUB_STORE_H_
#define MOTLEY_MODEL_HUB_STORE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "model/hub/ollama_store.h"
#include "model/hub/progress.h"

namespace motley {

struct FoundModel {
  // The image encoder that a store names for the model, if it does not lie
  // beside it under a telling name. It may be missing, damaged or unsupported.
  std::string encoder() const { return ollama ? ollama->projector : ""; }

  std::string path;  // Of a GGUF file.
  std::optional<hub::OllamaModel> ollama;
};

// Finds what a user typed for MODEL, without using the network: an existing
// path, or else a name in motley's store, or else one in Ollama's. NotFound
// says what is missing and how to get it.
absl::StatusOr<FoundModel> FindModelAndSettings(absl::string_view model);
// Only the path.
absl::StatusOr<std::string> FindModel(absl::string_view model);

struct ListedModel {
  std::string name;  // As FindModel() takes it.
  std::string path;
  int64_t bytes = 0;
  bool in_own_store = false;
  std::string manifest;  // A path.
  std::optional<hub::OllamaModel> ollama;
};

// As FindModelAndSettings(), but `name` is never taken for a path.
absl::StatusOr<ListedModel> FindListedModel(absl::string_view name);

// The whole models in motley's store, and then in Ollama's. Gives notice of
// those that cannot be used.
std::vector<ListedModel> ListModels(const Reporter& reporter);

}  // namespace motley

#endif  // MOTLEY_MODEL_HUB_STORE_H_
