// Ollama's description of a model: a list of blobs, each named by its digest.

#ifndef MOTLEY_MODEL_HUB_OLLAMA_MANIFEST_H_
#define MOTLEY_MODEL_HUB_OLLAMA_MANIFEST_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/hub/json.h"

namespace motley::hub {

struct OllamaBlob {
  std::string file_name() const { return "sha256-" + sha256; }

  // Such as "model", "params" or "system". Empty for those that are no layer of
  // Ollama's, such as the config.
  std::string kind;
  std::string sha256;  // 64 hex digits, in lower case.
  int64_t bytes = 0;
};

// Returns the layers, exactly one of which is a "model", and then the config.
// Unimplemented if motley could not run that, and DataLoss if it is no
// manifest. Errors do not name the model, and only the former has a remedy.
absl::StatusOr<std::vector<OllamaBlob>> ReadOllamaManifest(
    const Json& manifest);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_OLLAMA_MANIFEST_H_
