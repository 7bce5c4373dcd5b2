// Vectors of 256 bits. The compiler's own operators do most of the work on any
// CPU; the few functions here are all that differs between instruction sets.

#ifndef MOTLEY_KERNELS_CPU_INNER_SIMD_H_
#define MOTLEY_KERNELS_CPU_INNER_SIMD_H_

#ifdef MOTLEY_ISA_AVX2
#include <immintrin.h>
#endif

#include <array>
#include <cstdint>
#include <cstring>

#include "kernels/quant/half.h"

// The loops over a register tile must vanish, or its sums live in memory.
#define MOTLEY_UNROLL _Pragma("GCC unroll 16")
#define MOTLEY_INLINE [[gnu::always_inline]] inline

namespace motley::cpu::MOTLEY_ISA {

inline constexpr int kLanes = 8;
using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Words = uint32_t __attribute__((vector_size(32)));  // Four bytes a lane.
using Shorts = int16_t __attribute__((vector_size(32)));  // Two a lane.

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

// Reads `count` floats; the other lanes get `filler`.
MOTLEY_INLINE Floats Load(const float* from, int count = kLanes,
                          float filler = 0) {
  if (count >= kLanes) return LoadAs<Floats>(from);
  Floats vector = filler - Floats{};
  for (int i = 0; i < count; ++i) vector[i] = from[i];
  return vector;
}

MOTLEY_INLINE void Store(Floats vector, float* to, int count = kLanes) {
  if (count >= kLanes) {
    std::memcpy(to, &vector, sizeof(vector));
  } else {
    for (int i = 0; i < count; ++i) to[i] = vector[i];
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

MOTLEY_INLINE float SumOf(Floats v) {
  return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
}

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

#ifdef MOTLEY_ISA_AVX2

// a * b + c
MOTLEY_INLINE Floats MulAdd(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}

MOTLEY_INLINE Floats Load(const Half* from) {
  return _mm256_cvtph_ps(LoadAs<__m128i>(from));
}

MOTLEY_INLINE Floats Load(const BFloat16* from) {
  return As<Floats>(As<Words>(_mm256_cvtepu16_epi32(LoadAs<__m128i>(from)))
                    << 16);
}

MOTLEY_INLINE void Store(Floats vector, Half* to, int count) {
  const __m128i halves = _mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT);
  std::memcpy(to, &halves, count * sizeof(Half));
}

// Writes 32 integers that each fit a byte.
MOTLEY_INLINE void StoreBytes(const Ints (&v)[4], int8_t* to) {
  const __m256i bytes = _mm256_permutevar8x32_epi32(
      _mm256_packs_epi16(
          _mm256_packs_epi32(As<__m256i>(v[0]), As<__m256i>(v[1])),
          _mm256_packs_epi32(As<__m256i>(v[2]), As<__m256i>(v[3]))),
      _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  std::memcpy(to, &bytes, sizeof(bytes));
}

// Multiplies bytes and adds neighbouring products. The sums must fit.
MOTLEY_INLINE Shorts DotBytes(Words unsigned_bytes, Words signed_bytes) {
  return As<Shorts>(_mm256_maddubs_epi16(As<__m256i>(unsigned_bytes),
                                         As<__m256i>(signed_bytes)));
}

// The same for two signed operands. No byte of `b` may be -128.
MOTLEY_INLINE Shorts DotSignedBytes(Words a, Words b) {
  const auto signs = As<__m256i>(a);
  return DotBytes(As<Words>(_mm256_abs_epi8(signs)),
                  As<Words>(_mm256_sign_epi8(As<__m256i>(b), signs)));
}

// Multiplies shorts and adds the two products of each lane.
MOTLEY_INLINE Ints DotShorts(Shorts a, Shorts b) {
  return As<Ints>(_mm256_madd_epi16(As<__m256i>(a), As<__m256i>(b)));
}

// Widens two of each lane's signed bytes into its two shorts.
MOTLEY_INLINE Shorts WidenBytes(Words bytes, uint32_t first, uint32_t second) {
  const Words lane_starts = Words{0, 4, 8, 12, 0, 4, 8, 12} * 0x01000100;
  const Words picks = lane_starts + (first << 8 | second << 24);
  return As<Shorts>(
             _mm256_shuffle_epi8(As<__m256i>(bytes), As<__m256i>(picks))) >>
         8;
}

// Each byte, which is below 16, picks one of the 16 in each half of `table`.
MOTLEY_INLINE Words PickBytes(Words table, Words picks) {
  return As<Words>(_mm256_shuffle_epi8(As<__m256i>(table), As<__m256i>(picks)));
}

// A load for each lane. The instruction for this is a little faster on Zen 3,
// but is microcoded on earlier Zens, and on Intel CPUs patched for Downfall.
MOTLEY_INLINE Words Gather(const uint32_t* table, Words indices) {
  alignas(32) uint32_t at[kLanes];
  _mm256_store_si256(reinterpret_cast<__m256i*>(at), As<__m256i>(indices));
  asm("" : "+m"(at));  // Reading them back is cheaper than extracting them.
  const auto splat = [&](int i) {
    return As<__m256i>(SplatWord(table + at[i]));
  };
  const auto pair = [&](int i) {
    return _mm256_blend_epi32(splat(i), splat(i + 1), 0xaa);
  };
  return As<Words>(
      _mm256_blend_epi32(_mm256_blend_epi32(pair(0), pair(2), 0xcc),
                         _mm256_blend_epi32(pair(4), pair(6), 0xcc), 0xf0));
}

// As many inputs as have room for their sums in registers.
inline constexpr int kRegisterInputs = 4;

// Keeps a running sum where it is. Integer additions may be reordered, and
// left alone the compiler defers them all and spills every product.
template <typename Vector>
MOTLEY_INLINE void KeepInRegister(Vector& vector) {
  asm volatile("" : "+x"(vector));
}

#else  // The same, for any CPU.

MOTLEY_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return a * b + c; }

MOTLEY_INLINE Words LoadWidened(const void* from) {
  using Narrow = uint16_t __attribute__((vector_size(16)));
  return __builtin_convertvector(LoadAs<Narrow>(from), Words);
}

MOTLEY_INLINE Floats Load(const Half* from) {
  const Words bits = LoadWidened(from);
  const Words magnitude = (bits & 0x7fff) << 13;
  // All ones where the exponent is, which marks infinities and NaNs.
  const auto special = As<Words>(As<Ints>(0x0f7fffff - magnitude) >> 31);
  return As<Floats>(As<Words>(As<Floats>(magnitude) * 0x1p112F) |
                    (special & 0x7f800000) | (bits & 0x8000) << 16);
}

MOTLEY_INLINE Floats Load(const BFloat16* from) {
  return As<Floats>(LoadWidened(from) << 16);
}

MOTLEY_INLINE void Store(Floats vector, Half* to, int count) {
  for (int i = 0; i < count; ++i) to[i] = ToHalf(vector[i]);
}

MOTLEY_INLINE void StoreBytes(const Ints (&v)[4], int8_t* to) {
  for (int i = 0; i < 4 * kLanes; ++i) {
    to[i] = static_cast<int8_t>(v[i / kLanes][i % kLanes]);
  }
}

MOTLEY_INLINE Shorts EvenBytes(Words bytes) {
  return As<Shorts>(bytes << 8) >> 8;
}
MOTLEY_INLINE Shorts OddBytes(Words bytes) { return As<Shorts>(bytes) >> 8; }

MOTLEY_INLINE Shorts DotSignedBytes(Words a, Words b) {
  return EvenBytes(a) * EvenBytes(b) + OddBytes(a) * OddBytes(b);
}

// Codes never have their top bit set.
MOTLEY_INLINE Shorts DotBytes(Words unsigned_bytes, Words signed_bytes) {
  return DotSignedBytes(unsigned_bytes, signed_bytes);
}

MOTLEY_INLINE Ints DotShorts(Shorts a, Shorts b) {
  const auto low = [](Shorts v) { return As<Ints>(As<Words>(v) << 16) >> 16; };
  return low(a) * low(b) + (As<Ints>(a) >> 16) * (As<Ints>(b) >> 16);
}

MOTLEY_INLINE Shorts WidenBytes(Words bytes, uint32_t first, uint32_t second) {
  return OddBytes((bytes >> (8 * first) & 0xff) << 8 | bytes >> (8 * second)
                                                                    << 24);
}

[[gnu::noinline]] inline Words PickBytes(Words table, Words picks) {
  using Bytes = std::array<uint8_t, sizeof(Words)>;
  auto bytes = As<Bytes>(picks);
  for (uint8_t& byte : bytes) byte = As<Bytes>(table)[byte];
  return As<Words>(bytes);
}

[[gnu::noinline]] inline Words Gather(const uint32_t* table, Words indices) {
  for (int i = 0; i < kLanes; ++i) indices[i] = table[indices[i]];
  return indices;
}

inline constexpr int kRegisterInputs = 1;

template <typename Vector>
MOTLEY_INLINE void KeepInRegister(Vector& /*vector*/) {}

#endif

}  // namespace motley::cpu::MOTLEY_ISA

#endif  // MOTLEY_KERNELS_CPU_INNER_SIMD_H_
