// What nvcc gives to device code without being asked.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_DEVICE_FUNCTIONS_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_DEVICE_FUNCTIONS_H_

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <vector_types.h>
#include <virtual_machine.h>

#include <limits>
#include <type_traits>

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
// A kernel starts with a no-op for each warp it allows, which a launch counts.
// GCC 12 cannot link two copies of such a kernel, so keep it out of headers.
#if defined(__x86_64__) && !defined(__clang__)
#define __launch_bounds__(threads, ...) \
  __attribute__((patchable_function_entry(((threads) + 31) / 32)))
#define MOTLEY_VIRTUAL_LAUNCH_BOUNDS 1
#else
#define __launch_bounds__(...)
#define MOTLEY_VIRTUAL_LAUNCH_BOUNDS 0
#endif
// A local variable cannot be weak, so a kernel that declares shared memory of
// its own does not compile. It would silently get a copy for each thread.
#define __shared__ __attribute__((weak))

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
inline constexpr int warpSize = 32;

[[noreturn]] inline void __trap() {
  motley::virtual_gpu::Fault("a kernel called __trap()");
}

// --- Between threads. ---

#define MOTLEY_SITE motley::virtual_gpu::Site site = {}

inline void __syncthreads(MOTLEY_SITE) { MeetBlock(false, site); }
inline int __syncthreads_count(int vote, MOTLEY_SITE) {
  return MeetBlock(vote, site);
}
inline int __syncthreads_or(int vote, MOTLEY_SITE) {
  return MeetBlock(vote, site) != 0;
}
inline int __syncthreads_and(int vote, MOTLEY_SITE) {
  return MeetBlock(!vote, site) == 0;
}

inline void __syncwarp(unsigned mask = ~0U, MOTLEY_SITE) {
  SyncWarp(mask, site);
}
inline unsigned __ballot_sync(unsigned mask, int vote, MOTLEY_SITE) {
  return Ballot(mask, vote, site);
}
inline int __any_sync(unsigned mask, int vote, MOTLEY_SITE) {
  return Ballot(mask, vote, site) != 0;
}
inline int __all_sync(unsigned mask, int vote, MOTLEY_SITE) {
  return Ballot(mask, vote, site) == mask;
}

// Small integers are promoted, as they are by CUDA's overloads.
#define MOTLEY_SHUFFLE(name, from)                                             \
  template <typename T>                                                        \
  auto name(unsigned mask, T value, int operand, int width = 32,               \
            MOTLEY_SITE) {                                                     \
    using Value =                                                              \
        std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, int, T>;    \
    using Bits = std::conditional_t<sizeof(Value) == 8, uint64_t, uint32_t>;   \
    return __builtin_bit_cast(                                                 \
        Value,                                                                 \
        Bits(Shuffle(mask, __builtin_bit_cast(Bits, Value(value)),             \
                     motley::virtual_gpu::From::from, operand, width, site))); \
  }
MOTLEY_SHUFFLE(__shfl_sync, kLane)
MOTLEY_SHUFFLE(__shfl_up_sync, kBelow)
MOTLEY_SHUFFLE(__shfl_down_sync, kAbove)
MOTLEY_SHUFFLE(__shfl_xor_sync, kXor)
#undef MOTLEY_SHUFFLE
#undef MOTLEY_SITE

// --- Memory. One thread runs at a time, so all of it is in order. ---

inline void __threadfence() {}
inline void __threadfence_system() {}

// The thread keeps its turn, so this can wait only for another process.
inline void __nanosleep(unsigned nanoseconds) {
  const timespec time = {0, nanoseconds};
  nanosleep(&time, nullptr);
}
// As if the card ran at 1 GHz.
inline int64_t clock64() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

template <typename T>
T __ldg(const T* address) {
  return *address;
}
#define __ldcg __ldg

// There are none on floats, whose sums would depend on the order of threads.
#define MOTLEY_ATOMIC(name, result)                        \
  template <typename T>                                    \
    requires(std::is_integral_v<T> && sizeof(T) >= 4)      \
  T name(T* address, std::type_identity_t<T> value) {      \
    using Bits [[maybe_unused]] = std::make_unsigned_t<T>; \
    const T old = *address;                                \
    *address = result;                                     \
    return old;                                            \
  }
MOTLEY_ATOMIC(atomicAdd, Bits(old) + Bits(value))
MOTLEY_ATOMIC(atomicExch, value)
MOTLEY_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
#undef MOTLEY_ATOMIC

// --- Integers. ---

inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline int __clzll(long long x) { return x == 0 ? 64 : __builtin_clzll(x); }
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  return (bytes >> (selector & 7) * 8 & 255) |
         (bytes >> (selector >> 4 & 7) * 8 & 255) << 8 |
         (bytes >> (selector >> 8 & 7) * 8 & 255) << 16 |
         (bytes >> (selector >> 12 & 7) * 8 & 255) << 24;
}
inline int __dp4a(int a, int b, int c) {
  return motley::virtual_gpu::Dp4a(a, b, c);
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned c) {
  return motley::virtual_gpu::Dp4a(a, b, c);
}

// Of floats, they pass over NaN.
template <typename A, typename B>
  requires(std::is_arithmetic_v<A> && std::is_arithmetic_v<B>)
auto min(A a, B b) {
  return b < a || a != a ? +b : +a;
}
template <typename A, typename B>
  requires(std::is_arithmetic_v<A> && std::is_arithmetic_v<B>)
auto max(A a, B b) {
  return b > a || a != a ? +b : +a;
}

// --- Floats. ---

inline unsigned __float_as_uint(float x) {
  return __builtin_bit_cast(unsigned, x);
}
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) {
  return __builtin_bit_cast(float, x);
}

inline float __fmul_rn(float a, float b) { return a * b; }
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
// The reciprocal of so large a divisor is flushed to zero.
inline float __fdividef(float a, float b) {
  return a * (fabsf(b) > 0x1p126F ? copysignf(0, b) : 1 / b);
}

namespace motley::virtual_gpu {

// A card's conversions saturate, and turn NaN into 0.
template <typename Integer>
Integer Saturate(float whole) {
  using Limits = std::numeric_limits<Integer>;
  if (whole >= static_cast<float>(Limits::max())) return Limits::max();
  if (whole <= static_cast<float>(Limits::min())) return Limits::min();
  return whole == whole ? static_cast<Integer>(whole) : 0;
}

}  // namespace motley::virtual_gpu

inline int __float2int_rn(float x) {
  return motley::virtual_gpu::Saturate<int>(rintf(x));
}

// A macro, because the C library has declared this name.
#define __expf(x) exp2f(static_cast<float>(x) * static_cast<float>(M_LOG2E))

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_DEVICE_FUNCTIONS_H_
