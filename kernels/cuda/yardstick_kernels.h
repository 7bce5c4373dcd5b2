#ifndef MOTLEY_KERNELS_CUDA_YARDSTICK_KERNELS_H_
#define MOTLEY_KERNELS_CUDA_YARDSTICK_KERNELS_H_

#include <cstdint>
#include <span>

#include "kernels/cuda/device.h"

namespace motley::cuda {

// Read as f16 or as f32, the noise is normal numbers under 1, of either sign.
// Zeros would draw less power than real operands do, and so run at a higher
// clock.
void FillWithNoise(Device& device, std::span<uint32_t> words);

// `words` must be such noise, in whole pieces of 16 bytes.
void ReadThrough(Device& device, std::span<uint32_t> words);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_YARDSTICK_KERNELS_H_
