// simd.h for AVX-512 with VNNI and VBMI, but for what round.cc needs.
// simd_avx2.h says what the functions that it shares do.

#ifndef MOTLEY_KERNELS_CPU_INNER_SIMD_AVX512_H_
#define MOTLEY_KERNELS_CPU_INNER_SIMD_AVX512_H_

#include "kernels/cpu/inner/vectors.h"
#include "kernels/quant/half.h"

namespace motley::cpu::MOTLEY_ISA {

MOTLEY_INLINE Floats MulAdd(Floats a, Floats b, Floats c) {
  return _mm512_fmadd_ps(a, b, c);
}

MOTLEY_INLINE Floats Load(const Half* from) {
  return _mm512_cvtph_ps(LoadAs<__m256i>(from));
}

MOTLEY_INLINE Floats Load(const BFloat16* from) {
  return As<Floats>(As<Words>(_mm512_cvtepu16_epi32(LoadAs<__m256i>(from)))
                    << 16);
}

// These chains never overflow.
using Chain = Ints;

template <bool kSignedCodes>
MOTLEY_INLINE Chain AddDotBytes(Chain sums, Words codes, Words signed_bytes) {
  static_assert(!kSignedCodes);
  return As<Chain>(_mm512_dpbusd_epi32(As<__m512i>(sums), As<__m512i>(codes),
                                       As<__m512i>(signed_bytes)));
}

MOTLEY_INLINE Ints AddDotShorts(Ints sums, Shorts a, Shorts b) {
  return As<Ints>(
      _mm512_dpwssd_epi32(As<__m512i>(sums), As<__m512i>(a), As<__m512i>(b)));
}

MOTLEY_INLINE Words PickBytes(Words table, Words picks) {
  return As<Words>(_mm512_shuffle_epi8(As<__m512i>(table), As<__m512i>(picks)));
}

MOTLEY_INLINE Shorts WidenBytes(Words bytes, uint32_t first, uint32_t second) {
  const Words lane_starts =
      Words{0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12} * 0x01000100;
  return As<Shorts>(
             PickBytes(bytes, lane_starts + (first << 8 | second << 24))) >>
         8;
}

inline constexpr int kRegisterInputs = 4;

template <typename Vector>
MOTLEY_INLINE void KeepInRegister(Vector& vector) {
  asm("" : "+v"(vector));
}

}  // namespace motley::cpu::MOTLEY_ISA

#endif  // MOTLEY_KERNELS_CPU_INNER_SIMD_AVX512_H_
