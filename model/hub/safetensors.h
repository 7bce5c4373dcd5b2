// Reads the weights of a Hugging Face checkpoint, trusting none of its bytes.

#ifndef MOTLEY_MODEL_HUB_SAFETENSORS_H_
#define MOTLEY_MODEL_HUB_SAFETENSORS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "base/mapped_memory.h"
#include "kernels/quant/tensor_type.h"

namespace motley::hub {

inline constexpr char kShardIndex[] = "model.safetensors.index.json";

struct SafeTensor {
  std::string dtype;
  // Set for F32, F16 and BF16, and then `data` is known to match `shape`.
  std::optional<TensorType> type;
  std::vector<int64_t> shape;  // The length of a row comes last.
  absl::Span<const std::byte> data;
};

using SafeTensors = std::map<std::string, SafeTensor>;

// The result points into `bytes`. Errors begin with `path`.
absl::StatusOr<SafeTensors> ParseSafetensors(absl::string_view bytes,
                                             absl::string_view path);

// The files that hold the weights of a checkpoint whose folder has the files
// `names`. Only its shard index, if it has one, need be in `directory` yet.
absl::StatusOr<std::vector<std::string>> WeightFiles(
    const std::string& directory, const std::vector<std::string>& names);

struct Checkpoint {
  std::vector<MappedMemory> files;
  SafeTensors tensors;  // Of all the files.
};

absl::StatusOr<Checkpoint> OpenCheckpoint(const std::string& directory);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_SAFETENSORS_H_
