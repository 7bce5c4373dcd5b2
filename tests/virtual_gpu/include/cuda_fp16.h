// Stands in for CUDA's half types. Any card converts; arithmetic faults on a
// card that lacks it or runs it at 1/64 of the rate. There are no operators, so
// that none of it is there by accident.

#ifndef MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_CUDA_FP16_H_
#define MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_CUDA_FP16_H_

#include <device_functions.h>

struct __half_raw {
  unsigned short x;
};
struct alignas(4) __half2_raw {
  unsigned short x, y;
};

struct __half {
  __half() = default;
  __half(__half_raw raw) : bits(raw.x) {}
  __half(float value) : bits(motley::virtual_gpu::NarrowToHalf(value)) {}
  operator __half_raw() const { return {bits}; }
  explicit operator float() const {
    return motley::virtual_gpu::WidenHalf(bits);
  }
  unsigned short bits;
};

struct alignas(4) __half2 {
  __half2() = default;
  __half2(__half low, __half high) : x(low), y(high) {}
  __half2(__half2_raw raw) : x(__half_raw{raw.x}), y(__half_raw{raw.y}) {}
  operator __half2_raw() const { return {x.bits, y.bits}; }
  __half x, y;
};

using half = __half;
using half2 = __half2;

inline __half __ushort_as_half(unsigned short bits) { return __half_raw{bits}; }
inline unsigned short __half_as_ushort(__half a) { return a.bits; }
inline float __half2float(__half a) { return static_cast<float>(a); }
inline __half __float2half(float a) { return a; }
inline __half __float2half_rn(float a) { return a; }

inline __half __low2half(__half2 a) { return a.x; }
inline __half __high2half(__half2 a) { return a.y; }
inline float __high2float(__half2 a) { return __half2float(a.y); }

inline __half2 __hfma2(__half2 a, __half2 b, __half2 c) {
  return __builtin_bit_cast(
      __half2, motley::virtual_gpu::Hfma2(__builtin_bit_cast(uint32_t, a),
                                          __builtin_bit_cast(uint32_t, b),
                                          __builtin_bit_cast(uint32_t, c)));
}
inline __half2 __hadd2(__half2 a, __half2 b) {
  return __hfma2(b, {1.0F, 1.0F}, a);
}
inline __half __hadd(__half a, __half b) { return __hadd2({a, a}, {b, b}).x; }

#endif  // MOTLEY_TESTS_VIRTUAL_GPU_INCLUDE_CUDA_FP16_H_
