#ifndef MOTLEY_MODEL_HUB_OLLAMA_PULL_H_
#define MOTLEY_MODEL_HUB_OLLAMA_PULL_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/hub/ollama_manifest.h"
#include "model/hub/ollama_store.h"
#include "model/hub/progress.h"

namespace motley::hub {

// PullModel() for a name in Ollama's registry, or in the mirror that
// MOTLEY_OLLAMA_REGISTRY names. It writes only to motley's own store.
absl::StatusOr<std::string> PullFromOllama(const OllamaName& name,
                                           const Reporter& reporter);

// Deletes the blobs at a locked place of motley's own that are not `blobs`.
absl::Status RemoveStaleBlobs(const OllamaPlace& place,
                              const std::vector<OllamaBlob>& blobs);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_OLLAMA_PULL_H_
