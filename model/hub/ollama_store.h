// Models in Ollama's form: those in its own store, which is only ever read, and
// those that motley has pulled from its registry.

#ifndef MOTLEY_MODEL_HUB_OLLAMA_STORE_H_
#define MOTLEY_MODEL_HUB_OLLAMA_STORE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/hub/ollama_name.h"

namespace motley::hub {

struct OllamaBlob;

// Where a model is, or would be.
struct OllamaPlace {
  OllamaName name;
  std::string manifest;
  std::string blobs;  // A folder.
  bool in_own_store = false;
};

std::string PathOf(const OllamaPlace& place, const OllamaBlob& blob);

// The paths of a model's files. All but the weights may be empty.
struct OllamaModel {
  bool HasSettingsOf(const OllamaModel& other) const {
    return params == other.params && system == other.system &&
           messages == other.messages && projector == other.projector;
  }

  OllamaPlace place;
  int64_t bytes = 0;    // Of all its blobs.
  std::string weights;  // GGUF.
  // GGUF: an image encoder, perhaps of a kind that motley cannot run. Not
  // checked, since the model answers text without it.
  std::string projector;
  std::string params;    // A JSON object.
  std::string system;    // Text.
  std::string messages;  // A JSON list, with which conversations begin.
};

// The folders where Ollama's own stores would be.
std::vector<std::string> OllamaStores();

// For a name in Ollama's registry. Creates nothing.
absl::StatusOr<OllamaPlace> OwnPlaceFor(const OllamaName& name);

// All that have a manifest: motley's own, and then Ollama's.
std::vector<OllamaPlace> OllamaPlaces();

// Goes by the files' sizes, so it is quick. DataLoss if one is wrong.
absl::StatusOr<OllamaModel> OpenOllamaModel(const OllamaPlace& place);

// The first sound one of that name. NotFound says where it has looked.
absl::StatusOr<OllamaModel> FindOllamaModel(const OllamaName& name);

// A line for each of Ollama's stores that is there but closed to this user.
std::vector<std::string> UnreadableOllamaStores();

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_OLLAMA_STORE_H_
