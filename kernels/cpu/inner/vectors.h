// Vectors, and what the compiler's own operators can do with them on any CPU.

#ifndef MOTLEY_KERNELS_CPU_INNER_VECTORS_H_
#define MOTLEY_KERNELS_CPU_INNER_VECTORS_H_

#ifndef MOTLEY_ISA_PORTABLE
#include <immintrin.h>
#endif

#include <cstdint>
#include <cstring>

// The loops over a register tile must vanish, or its sums live in memory.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define MOTLEY_UNROLL  // With a check on each access, that takes GCC too long.
#else
#define MOTLEY_UNROLL _Pragma("GCC unroll 16")
#endif
#define MOTLEY_INLINE [[gnu::always_inline]] inline

namespace motley::cpu::MOTLEY_ISA {

#ifdef MOTLEY_ISA_AVX512
inline constexpr int kLanes = 16;
#else
inline constexpr int kLanes = 8;
#endif
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
// Four bytes a lane, and two shorts a lane.
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = int16_t __attribute__((vector_size(4 * kLanes)));

template <typename To, typename From>
MOTLEY_INLINE To As(From from) {
  return __builtin_bit_cast(To, from);
}

template <typename Vector>
MOTLEY_INLINE Vector LoadAs(const void* from) {
  Vector vector;
  std::memcpy(&vector, from, sizeof(vector));
  return vector;
}

// A bit for each of the first `count` lanes. `count` may be negative.
MOTLEY_INLINE uint16_t FirstLanes(int count) {
  return count > 0 ? (1 << count) - 1 : 0;
}

// Reads `count` floats; the other lanes get `filler`.
MOTLEY_INLINE Floats Load(const float* from, int count = kLanes,
                          float filler = 0) {
  if (count >= kLanes) return LoadAs<Floats>(from);
  Floats vector = filler - Floats{};
#ifdef MOTLEY_ISA_AVX512
  return _mm512_mask_loadu_ps(vector, FirstLanes(count), from);
#else
  for (int i = 0; i < count; ++i) vector[i] = from[i];
  return vector;
#endif
}

MOTLEY_INLINE void Store(Floats vector, float* to, int count = kLanes) {
  if (count >= kLanes) {
    std::memcpy(to, &vector, sizeof(vector));
  } else {
#ifdef MOTLEY_ISA_AVX512
    _mm512_mask_storeu_ps(to, FirstLanes(count), vector);
#else
    for (int i = 0; i < count; ++i) to[i] = vector[i];
#endif
  }
}

// Calls `visit(first, count)` for each vector's worth of `total` values.
template <typename Visitor>
MOTLEY_INLINE void ForEachVector(int total, Visitor visit) {
  int first = 0;
  for (; first + kLanes <= total; first += kLanes) visit(first, kLanes);
  if (first < total) visit(first, total - first);
}

MOTLEY_INLINE Floats Splat(float value) { return value - Floats{}; }

// The four bytes at `from`, in every lane.
MOTLEY_INLINE Words SplatWord(const void* from) {
  return LoadAs<uint32_t>(from) + Words{};
}

MOTLEY_INLINE Floats ToFloats(Ints ints) {
  return __builtin_convertvector(ints, Floats);
}

// Adds up a row in sixteen lanes whatever the length of a vector, so that all
// lengths give the same bits.
class RowSum {
 public:
  // The sums to which the row's next vector must be added.
  MOTLEY_INLINE Floats& Next() {
    if constexpr (kLanes == 8) {
      const Floats older = other_;
      other_ = sums_;
      sums_ = older;
    }
    return sums_;
  }

  MOTLEY_INLINE float Total() const {
    float v[8];
    MOTLEY_UNROLL
    for (int i = 0; i < 8; ++i) {
      v[i] = sums_[i] + (kLanes == 8 ? other_ : sums_)[kLanes - 8 + i];
    }
    return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
  }

 private:
  Floats sums_ = {};
  Floats other_ = {};
};

template <typename Vector>
MOTLEY_INLINE auto LargestOf(Vector v) {
  auto largest = v[0];
  MOTLEY_UNROLL
  for (int i = 1; i < kLanes; ++i) largest = v[i] > largest ? v[i] : largest;
  return largest;
}

// Adding this to a float below 2^22 rounds it to an integer, which can then be
// read from the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;

}  // namespace motley::cpu::MOTLEY_ISA

#endif  // MOTLEY_KERNELS_CPU_INNER_VECTORS_H_
