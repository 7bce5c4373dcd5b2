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
  kQ4_1 = 3,
  kQ5_0 = 6,
  kQ5_1 = 7,
  kQ8_0 = 8,
  kQ2_K = 10,
  kQ3_K = 11,
  kQ4_K = 12,
  kQ5_K = 13,
  kQ6_K = 14,
  kIQ2_XXS = 16,
  kIQ2_XS = 17,
  kIQ3_XXS = 18,
  kIQ1_S = 19,
  kIQ4_NL = 20,
  kIQ3_S = 21,
  kIQ2_S = 22,
  kIQ4_XS = 23,
  kIQ1_M = 29,
  kBF16 = 30,
  kTQ1_0 = 34,
  kTQ2_0 = 35,
  kMXFP4 = 39,
  kQ1_0 = 41,
  kQ2_0 = 42,
  kPQ2_0 = 142,  // Q2_0 in blocks of 128. Its first files also say 42.
};

// A row is a run of blocks, each of which encodes `block_weights` weights.
struct TypeInfo {
  TensorType type;
  const char* name;
  int block_weights;
  int block_bytes;
  int packed_bytes;  // Of a block in a worker's memory.
  int code_bits;     // That kernels multiply; 0 for floats.
};

std::span<const TypeInfo> AllTypes();
const TypeInfo& InfoOf(TensorType type);
std::optional<TensorType> TypeWithId(uint32_t gguf_id);

// `weights` must be a whole number of blocks.
int64_t BytesOf(TensorType type, int64_t weights);
int64_t PackedBytesOf(TensorType type, int64_t weights);

// Decodes `out.size()` weights, a whole number of blocks, from `blocks`.
void Dequantize(TensorType type, const std::byte* blocks, std::span<float> out);

}  // namespace motley

#endif  // MOTLEY_KERNELS_QUANT_TENSOR_TYPE_H_
