// simd.h for AVX2 with FMA and F16C, and for the same with AVX-VNNI.

#ifndef MOTLEY_KERNELS_CPU_INNER_SIMD_AVX2_H_
#define MOTLEY_KERNELS_CPU_INNER_SIMD_AVX2_H_

#include "kernels/cpu/inner/vectors.h"
#include "kernels/quant/half.h"

namespace motley::cpu::MOTLEY_ISA {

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

#ifdef MOTLEY_ISA_AVXVNNI
// See simd.h. These never overflow.
using Chain = Ints;

template <bool kSignedCodes>
MOTLEY_INLINE Chain AddDotBytes(Chain sums, Words codes, Words signed_bytes) {
  static_assert(!kSignedCodes);
  return As<Chain>(_mm256_dpbusd_avx_epi32(
      As<__m256i>(sums), As<__m256i>(codes), As<__m256i>(signed_bytes)));
}

MOTLEY_INLINE Ints AddDotShorts(Ints sums, Shorts a, Shorts b) {
  return As<Ints>(_mm256_dpwssd_avx_epi32(As<__m256i>(sums), As<__m256i>(a),
                                          As<__m256i>(b)));
}
#endif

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

// Looks up, for each lane, the index at `place` in its word of `words`. The
// instruction for this is microcoded on AMD CPUs, and on Intel CPUs that are
// patched for Downfall.
template <typename Index>
MOTLEY_INLINE Words Gather(const uint32_t* table, const void* words,
                           int place) {
  const auto* indices =
      static_cast<const std::byte*>(words) + place * sizeof(Index);
  const auto entry = [&](int lane) {
    return static_cast<int>(table[LoadAs<Index>(indices + 4 * lane)]);
  };
  const auto four = [&](int first) {
    __m128i entries = _mm_cvtsi32_si128(entry(first));
    entries = _mm_insert_epi32(entries, entry(first + 1), 1);
    entries = _mm_insert_epi32(entries, entry(first + 2), 2);
    return _mm_insert_epi32(entries, entry(first + 3), 3);
  };
  return As<Words>(_mm256_set_m128i(four(4), four(0)));
}

// As many inputs as have room for their sums in registers.
inline constexpr int kRegisterInputs = 4;

// Keeps a running sum where it is. Integer additions may be reordered, and
// left alone the compiler defers them all and spills every product.
template <typename Vector>
MOTLEY_INLINE void KeepInRegister(Vector& vector) {
  asm volatile("" : "+x"(vector));
}

}  // namespace motley::cpu::MOTLEY_ISA

#endif  // MOTLEY_KERNELS_CPU_INNER_SIMD_AVX2_H_
