#ifndef MOTLEY_KERNELS_CUDA_COMBINE_H_
#define MOTLEY_KERNELS_CUDA_COMBINE_H_

#include <cstdint>

#include "kernels/board.h"
#include "kernels/cuda/device.h"
#include "kernels/operands.h"

namespace motley::cuda {

// Backend::Combine(), in two launches and without the host, so that it can be
// recorded. `board` has the card's addresses of pinned memory. `round` is
// device memory that counts the calls.
void Combine(Device& device, const Board& board, uint32_t* round,
             const Contribution& own, Matrix sum);

// Adds `count` matrices that follow each other at `parts` to `sum`, in order,
// and then clears `own`, which may be one of them. All have the sum's shape.
void AddParts(Device& device, const float* parts, int count, float* own,
              Matrix sum);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_COMBINE_H_
