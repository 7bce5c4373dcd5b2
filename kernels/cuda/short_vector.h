// A few neighbouring values that a thread moves in the widest accesses.

#ifndef MOTLEY_KERNELS_CUDA_SHORT_VECTOR_H_
#define MOTLEY_KERNELS_CUDA_SHORT_VECTOR_H_

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>

namespace motley::cuda {

// kCount is a power of two. Addresses are multiples of the size, or of 16.
template <typename T, int kCount>
struct alignas(std::min<size_t>(16, kCount * sizeof(T))) ShortVector {
  constexpr T operator[](int i) const { return at[i]; }
  T at[kCount];
};

template <int kCount, typename T>
__device__ __forceinline__ ShortVector<T, kCount> LoadVector(const T* from) {
  return *reinterpret_cast<const ShortVector<T, kCount>*>(from);
}

template <int kCount, typename T>
__device__ __forceinline__ void StoreVector(const T* values, T* to) {
  ShortVector<T, kCount> vector;
#pragma unroll
  for (int i = 0; i < kCount; ++i) vector.at[i] = values[i];
  *reinterpret_cast<ShortVector<T, kCount>*>(to) = vector;
}

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_SHORT_VECTOR_H_
