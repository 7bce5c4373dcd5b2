// Brings floats into the range of fp16 by powers of two, which change no
// digits.

#ifndef MOTLEY_KERNELS_CUDA_HALF_RANGE_H_
#define MOTLEY_KERNELS_CUDA_HALF_RANGE_H_

#include <cstdint>

#include "kernels/cuda/intrinsics.h"

namespace motley::cuda {

// For exponents from -126 to 127.
__device__ __forceinline__ float PowerOfTwo(int exponent) {
  return __uint_as_float((127 + exponent) << 23);
}

// What to take off the exponent of `magnitude`, which is MagnitudeBits(), to
// bring it between `lowest` and `highest`. Zero, infinity and NaN need nothing.
__device__ __forceinline__ int ExcessExponent(uint32_t magnitude, int lowest,
                                              int highest) {
  const int exponent = static_cast<int>(magnitude >> 23) - 127;
  if (exponent == -127 || exponent == 128) return 0;
  const int excess = exponent - min(max(exponent, lowest), highest);
  return min(max(excess, -126), 126);
}

// The excess of a row's largest value over what fp16 holds well. A row is
// raised by at most 2^32, as what its product is added to is raised with it.
__device__ __forceinline__ int ExcessOverHalves(uint32_t magnitude) {
  return max(ExcessExponent(magnitude, -8, 14), -32);
}

__device__ __forceinline__ uint32_t MagnitudeBits(const float4& quad) {
  return max(max(MagnitudeBits(quad.x), MagnitudeBits(quad.y)),
             max(MagnitudeBits(quad.z), MagnitudeBits(quad.w)));
}

__device__ __forceinline__ uint2 NarrowQuad(const float4& quad, float factor) {
  return {NarrowPair(quad.x * factor, quad.y * factor),
          NarrowPair(quad.z * factor, quad.w * factor)};
}

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_HALF_RANGE_H_
