// Encodes weights in the tensor types. The inverse of Dequantize().

#ifndef MOTLEY_KERNELS_QUANT_QUANTIZE_H_
#define MOTLEY_KERNELS_QUANT_QUANTIZE_H_

#include <cstddef>
#include <span>

#include "kernels/quant/tensor_type.h"

namespace motley {

// The types that `motley convert` writes. Most of the others are of use only
// with an importance matrix, or with a model that was trained for them.
bool CanQuantize(TensorType type);

// Writes BytesOf(type, weights.size()) bytes to `out`, which need not be
// aligned. CanQuantize() must hold. `weights` must be a whole number of blocks,
// and finite if the type is quantised. Scales are searched for the least
// squared error. Each block depends on its own weights alone, so threads may
// split a tensor anywhere between blocks.
void Quantize(TensorType type, std::span<const float> weights, std::byte* out);

}  // namespace motley

#endif  // MOTLEY_KERNELS_QUANT_QUANTIZE_H_
