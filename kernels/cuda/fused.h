#ifndef MOTLEY_KERNELS_CUDA_FUSED_H_
#define MOTLEY_KERNELS_CUDA_FUSED_H_

#include "kernels/cuda/device.h"
#include "kernels/half_layer.h"
#include "kernels/scratch.h"

namespace motley::cuda {

// What worker/layers/ computes, for up to kDecodeRows rows, with no more
// scratch. It takes at most four launches, and one more for cached experts.
// Experts cannot be streamed here.
void RunFused(Device& device, const Pass& pass, const HalfLayer& layer,
              ConstMatrix in, Matrix out, Scratch scratch);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_FUSED_H_
