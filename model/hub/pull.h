// Downloads models from Hugging Face or Ollama's registry into the store.

#ifndef MOTLEY_MODEL_HUB_PULL_H_
#define MOTLEY_MODEL_HUB_PULL_H_

#include <string>

#include "absl/status/statusor.h"
#include "model/hub/progress.h"

namespace motley {

struct PullOptions {
  // OWNER/NAME[:QUANT], bare or after hf.co/ or https://huggingface.co/. Or
  // Ollama's NAME[:TAG], or ollama.com/OWNER/NAME[:TAG]. Empty means the
  // default model.
  std::string model;
  Reporter reporter;
};

// Returns the path of the model's GGUF file, or of its first part. A repository
// that has only safetensors is converted. What is already in the store is read
// and checked, which needs no network, and fetched again if it is damaged; with
// no QUANT, that is every quant of the repository. The process may be killed at
// any moment: the next call resumes. Reads HF_ENDPOINT, HF_TOKEN and the usual
// proxy and CA variables.
//
// The model's image encoder is put beside it. A stored model that may lack that
// or its MTP block is completed. Failing at either costs only a notice.
absl::StatusOr<std::string> PullModel(const PullOptions& options);

// The same for the model that is used when the user names none: a default that
// is already in the store, going by its sizes alone, or else the best one that
// the hub hands over and that loads.
absl::StatusOr<std::string> PullDefaultModel(const Reporter& reporter);

}  // namespace motley

#endif  // MOTLEY_MODEL_HUB_PULL_H_
