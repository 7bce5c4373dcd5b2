// Which weights of a checkpoint go where in a GGUF file.

#ifndef MOTLEY_MODEL_HUB_TENSOR_MAP_H_
#define MOTLEY_MODEL_HUB_TENSOR_MAP_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/quant/tensor_type.h"
#include "model/hub/checkpoint_config.h"
#include "model/hub/safetensors.h"

namespace motley::hub {

// How much a tensor suffers from rounding.
enum class Precision : uint8_t { kOrdinary, kSensitive, kExact };

// A GGUF tensor, as a view of the checkpoint's bytes.
struct MappedTensor {
  struct Matrix {
    TensorType type;
    absl::Span<const std::byte> data;
  };

  int64_t rows_per_matrix() const { return shape.size() > 1 ? shape[1] : 1; }
  int64_t rows() const { return rows_per_matrix() * std::ssize(matrices); }

  // Fills `out`, which is shape[0] long. Safe to call from any thread.
  void ReadRow(int64_t row, std::span<float> out) const;

  std::string name;
  std::vector<int64_t> shape;  // The length of a row comes first.
  Precision precision = Precision::kOrdinary;
  std::vector<Matrix> matrices;  // One, or one for each expert.
  // Where each row and column comes from. Empty means the same place.
  std::vector<int64_t> row_order;
  std::vector<int64_t> column_order;
  float (*transform)(float) = nullptr;
};

// Fails unless `tensors` are just those that `config` calls for, in the right
// shapes. The image encoder and the multi-token predictor are left out.
absl::StatusOr<std::vector<MappedTensor>> MapTensors(
    const CheckpointConfig& config, const SafeTensors& tensors);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_TENSOR_MAP_H_
