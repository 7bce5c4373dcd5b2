// Turns arbitrary bytes into usable weights, for checks of the kernels.

#ifndef MOTLEY_KERNELS_QUANT_RESCALE_H_
#define MOTLEY_KERNELS_QUANT_RESCALE_H_

#include <cstddef>

#include "kernels/quant/tensor_type.h"

namespace motley {

// Sets the scale of one quantised block, as nearly as the type can, and any
// scale of its minimums to twice that. All its other bits stay.
void Rescale(TensorType type, float scale, std::byte* block);

}  // namespace motley

#endif  // MOTLEY_KERNELS_QUANT_RESCALE_H_
