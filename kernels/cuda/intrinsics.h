// What kernels need of the hardware beyond plain C++. Only this file asks which
// target it is being compiled for, or holds PTX.

#ifndef MOTLEY_KERNELS_CUDA_INTRINSICS_H_
#define MOTLEY_KERNELS_CUDA_INTRINSICS_H_

#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <mma.h>

#include <cstddef>
#include <cstdint>

#include "kernels/quant/half.h"

// The block's shared memory. Kernels declare none of their own, so that the
// virtual GPU can poison it and knows where it ends.
extern __shared__ __align__(128) std::byte motley_shared_memory[];

namespace motley::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xffffffff;

// Grid::shared_bytes of it, which start out as garbage.
template <typename T>
__device__ __forceinline__ T* SharedMemory() {
  return reinterpret_cast<T*>(motley_shared_memory);
}

// Blocks have one dimension.
__device__ __forceinline__ int Thread() { return threadIdx.x; }
__device__ __forceinline__ int Lane() { return threadIdx.x % kWarpSize; }
__device__ __forceinline__ int Warp() { return threadIdx.x / kWarpSize; }
// The item that GridFor() gives this thread.
__device__ __forceinline__ int64_t Item() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

// --- Between threads. All of the warp, or of the block, must call. ---

// Combines the values of each kLanes neighbours; all of them get the same bits.
template <int kLanes = kWarpSize, typename T, typename Combine>
__device__ __forceinline__ T WarpReduce(T value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

template <int kLanes = kWarpSize, typename T>
__device__ __forceinline__ T WarpSum(T value) {
  return WarpReduce<kLanes>(value, [](T a, T b) { return a + b; });
}

// Of floats, it passes over NaN.
template <int kLanes = kWarpSize, typename T>
__device__ __forceinline__ T WarpMax(T value) {
  return WarpReduce<kLanes>(value, [](T a, T b) { return max(a, b); });
}

// `slots` is shared memory for a value a warp, free again on return.
template <typename T>
__device__ __forceinline__ T BlockSum(T value, T* slots) {
  value = WarpSum(value);
  if (Lane() == 0) slots[Warp()] = value;
  __syncthreads();
  T sum = 0;
  for (unsigned warp = 0; warp < blockDim.x / kWarpSize; ++warp) {
    sum += slots[warp];
  }
  __syncthreads();
  return sum;
}

// True in the last of `blocks` blocks to call it, which may then read what the
// others wrote before their call, through LoadFresh(). It resets the counter.
__device__ __forceinline__ bool LastToArrive(uint32_t* counter, int blocks) {
  __threadfence();
  __syncthreads();
  bool last = false;
  if (Thread() == 0) {
    last = atomicInc(counter, blocks - 1) == static_cast<unsigned>(blocks - 1);
    __threadfence();
  }
  return __syncthreads_or(last) != 0;
}

// --- Memory. ---

// Passes by the multiprocessor's own cache, which other blocks do not update.
template <typename T>
__device__ __forceinline__ T LoadFresh(const T* address) {
  return __ldcg(address);
}

// For pinned memory, which the host or another card may write at any time.
template <typename T>
__device__ __forceinline__ T LoadFromHost(const T* address) {
  return *static_cast<const volatile T*>(address);
}

// Sets Device::progress, unless it is null. That a block starts shows that
// earlier ones have ended.
__device__ __forceinline__ void BeatFromBlock(uint32_t* progress) {
  if (progress != nullptr && Thread() == 0) {
    *static_cast<volatile uint32_t*>(progress) = 1;
    __threadfence_system();
  }
}

// Between two looks at memory that another device is to change.
__device__ __forceinline__ void Pause() {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
  __nanosleep(100);
#endif
}

// Starts moving a line into the second-level cache.
__device__ __forceinline__ void Prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
#endif
}

// --- Arithmetic. ---

// Each of the four low nibbles of `picks` chooses one of eight bytes. Unlike in
// __byte_perm(), which must mask it, a nibble's top bit means something: to
// fill the byte with the chosen one's top bit.
__device__ __forceinline__ uint32_t Permute(uint32_t low, uint32_t high,
                                            uint32_t picks) {
  uint32_t out = 0;
#ifdef __CUDA_ARCH__
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(out) : "r"(low), "r"(high), "r"(picks));
#else
  out = __byte_perm(low, high, picks);
  const uint32_t fills = __byte_perm(0xff00, 0, picks >> 3 & 0x1111);
  out = (out & ~fills) | ((out >> 7 & 0x01010101) * 255 & fills);
#endif
  return out;
}

// Every card converts, also those that cannot compute in fp16.
__device__ __forceinline__ float Widen(Half value) {
  return __half2float(__ushort_as_half(static_cast<uint16_t>(value)));
}
__device__ __forceinline__ Half Narrow(float value) {
  return static_cast<Half>(__half_as_ushort(__float2half_rn(value)));
}

// A pair of halves travels as a word, the first in the low bits.
__device__ __forceinline__ float2 WidenPair(uint32_t pair) {
  return {Widen(static_cast<Half>(pair & 0xffff)),
          Widen(static_cast<Half>(pair >> 16))};
}
__device__ __forceinline__ uint32_t NarrowPair(float first, float second) {
  return static_cast<uint32_t>(Narrow(first)) |
         static_cast<uint32_t>(Narrow(second)) << 16;
}

// a * b + c on pairs of halves, subnormal ones too. Not on kSm52 or kSm61.
__device__ __forceinline__ uint32_t FmaPairs(uint32_t a, uint32_t b,
                                             uint32_t c) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 600
  const __half2 sum = __hfma2(__builtin_bit_cast(__half2_raw, a),
                              __builtin_bit_cast(__half2_raw, b),
                              __builtin_bit_cast(__half2_raw, c));
  return __builtin_bit_cast(uint32_t, static_cast<__half2_raw>(sum));
#else
  __trap();
  return 0;
#endif
}

// Adds the two halves of a pair, in fp16. Not on kSm52 or kSm61.
__device__ __forceinline__ float SumOfPair(uint32_t pair) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 600
  const __half2 halves = __builtin_bit_cast(__half2_raw, pair);
  return __half2float(__hadd(__low2half(halves), __high2half(halves)));
#else
  __trap();
  return 0;
#endif
}

// c + the dot product of four signed bytes. From kSm61 on.
__device__ __forceinline__ int DotBytes(uint32_t a, uint32_t b, int c) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 610
  return __dp4a(static_cast<int>(a), static_cast<int>(b), c);
#else
  __trap();
  return 0;
#endif
}

// The bits of |value|. They order as the magnitudes do, with NaN above all.
__device__ __forceinline__ uint32_t MagnitudeBits(float value) {
  return __float_as_uint(value) & 0x7fffffff;
}

// __expf() and __fdividef() would spend half their instructions on subnormal
// numbers, which make no difference here.
__device__ __forceinline__ float Sigmoid(float x) {
#ifdef __CUDA_ARCH__
  float y = x * -1.44269504F;  // log2(e)
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(y));
  y += 1;
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(y));
  return y;
#else
  return 1 / (1 + expf(-x));
#endif
}
__device__ __forceinline__ float Silu(float x) { return x * Sigmoid(x); }

// --- Tensor cores, from kSm70 on. All of the warp must call. ---

// Matrices of 16 by 16, spread over a warp. In memory they start at a multiple
// of 32 bytes, and `stride` elements are a multiple of 16 bytes.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 700
template <typename Use, typename Layout>
struct TensorFactor {
  __device__ TensorFactor(const void* halves, int stride) {
    nvcuda::wmma::load_matrix_sync(fragment, static_cast<const __half*>(halves),
                                   stride);
  }
  nvcuda::wmma::fragment<Use, 16, 16, 16, __half, Layout> fragment;
};
// A left factor stored by rows, and a right one stored by columns.
using TensorRows =
    TensorFactor<nvcuda::wmma::matrix_a, nvcuda::wmma::row_major>;
using TensorColumns =
    TensorFactor<nvcuda::wmma::matrix_b, nvcuda::wmma::col_major>;
// A right factor stored by rows.
using TensorRightRows =
    TensorFactor<nvcuda::wmma::matrix_b, nvcuda::wmma::row_major>;

struct TensorSums {
  __device__ TensorSums() { nvcuda::wmma::fill_fragment(fragment, 0.0F); }
  __device__ TensorSums(const float* rows, int stride) {
    nvcuda::wmma::load_matrix_sync(fragment, rows, stride,
                                   nvcuda::wmma::mem_row_major);
  }
  // Whatever the order of a fragment's elements is, both have the same.
  __device__ void MultiplyEach(const TensorSums& factors) {
#pragma unroll
    for (int i = 0; i < fragment.num_elements; ++i) {
      fragment.x[i] *= factors.fragment.x[i];
    }
  }
  template <typename Right>
  __device__ void AddProduct(const TensorRows& a, const Right& b) {
    nvcuda::wmma::mma_sync(fragment, a.fragment, b.fragment, fragment);
  }
  __device__ void Store(float* rows, int stride) const {
    nvcuda::wmma::store_matrix_sync(rows, fragment, stride,
                                    nvcuda::wmma::mem_row_major);
  }
  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> fragment;
};
#else
// Code for newer cards must parse here, though it is never emitted.
struct TensorRows {
  __device__ TensorRows(const void* halves, int stride);
};
using TensorColumns = TensorRows;
using TensorRightRows = TensorRows;
struct TensorSums {
  TensorSums() = default;
  __device__ TensorSums(const float* rows, int stride);
  __device__ void MultiplyEach(const TensorSums& factors);
  __device__ void AddProduct(const TensorRows& a, const TensorColumns& b);
  __device__ void Store(float* rows, int stride) const;
};
#endif

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_INTRINSICS_H_
