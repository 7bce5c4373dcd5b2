// Which weights of a checkpoint go where in a GGUF file.

#ifndef MOTLEY_MODEL_HUB_TENSOR_MAP_H_
#define MOTLEY_MODEL_HUB_TENSOR_MAP_H_

#include <vector>

#include "absl/status/statusor.h"
#include "model/hub/checkpoint_config.h"
#include "model/hub/mapped_tensor.h"
#include "model/hub/safetensors.h"

namespace motley::hub {

// The text model. Fails unless its tensors are just those that `config` calls
// for, in the right shapes.
absl::StatusOr<std::vector<MappedTensor>> MapTensors(
    const CheckpointConfig& config, const SafeTensors& tensors);

// The same for the multi-token-prediction block, which becomes the layer after
// the last.
absl::StatusOr<std::vector<MappedTensor>> MapDrafter(
    const CheckpointConfig& config, const SafeTensors& tensors);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_TENSOR_MAP_H_
