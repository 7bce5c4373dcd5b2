#ifndef MOTLEY_MODEL_HUB_OLLAMA_PULL_H_
#define MOTLEY_MODEL_HUB_OLLAMA_PULL_H_

#include <string>

#include "absl/status/statusor.h"
#include "model/hub/ollama_name.h"
#include "model/hub/progress.h"

namespace motley::hub {

// PullModel() for a name in Ollama's registry, or in the mirror that
// MOTLEY_OLLAMA_REGISTRY names. It writes only to motley's own store.
absl::StatusOr<std::string> PullFromOllama(const OllamaName& name,
                                           const Reporter& reporter);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_OLLAMA_PULL_H_
