// The types in which a model file stores its weights.

#ifndef MOTLEY_KERNELS_QUANT_TENSOR_TYPE_H_
#define MOTLEY_KERNELS_QUANT_TENSOR_TYPE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace motley {

// The types that motley computes with. The values are GGUF's ids.
enum class TensorType : uint8_t {
  kF32 = 0,
  kF16 = 1,
  kQ4_0 = 2,
  kQ8_0 = 8,
  kQ4_K = 12,
  kQ5_K = 13,
  kQ6_K = 14,
  kBF16 = 30,
};

// A row is a run of blocks, each of which encodes `block_weights` weights.
struct TypeInfo {
  TensorType type;
  const char* name;
  int block_weights;
  int block_bytes;
};

std::span<const TypeInfo> AllTypes();
const TypeInfo& InfoOf(TensorType type);
std::optional<TensorType> TypeWithId(uint32_t gguf_id);

// `weights` must be a whole number of blocks.
int64_t BytesOf(TensorType type, int64_t weights);

// Decodes `out.size()` weights, a whole number of blocks, from `blocks`.
void Dequantize(TensorType type, const std::byte* blocks, std::span<float> out);

}  // namespace motley

#endif  // MOTLEY_KERNELS_QUANT_TENSOR_TYPE_H_
