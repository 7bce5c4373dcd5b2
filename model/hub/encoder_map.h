// A Qwen3.5 checkpoint's image encoder, as llama.cpp lays it out in an mmproj
// file.

#ifndef MOTLEY_MODEL_HUB_ENCODER_MAP_H_
#define MOTLEY_MODEL_HUB_ENCODER_MAP_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/gguf/writer.h"
#include "model/hub/checkpoint_config.h"
#include "model/hub/mapped_tensor.h"
#include "model/hub/safetensors.h"

namespace motley::hub {

// Reads the encoder's settings from `directory`, sets the keys that say the
// same, and returns its tensors. `text` describes the model that it feeds.
// Fails if the encoder is of another kind, or at odds with its settings.
absl::StatusOr<std::vector<MappedTensor>> MapEncoder(
    const std::string& directory, const CheckpointConfig& text,
    const SafeTensors& tensors, GgufWriter& writer);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_ENCODER_MAP_H_
