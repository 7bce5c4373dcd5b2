// Vectors, and the few functions that differ between instruction sets.

#ifndef MOTLEY_KERNELS_CPU_INNER_SIMD_H_
#define MOTLEY_KERNELS_CPU_INNER_SIMD_H_

#if defined(MOTLEY_ISA_AVX512)
#include "kernels/cpu/inner/simd_avx512.h"
#elif defined(MOTLEY_ISA_AVX2) || defined(MOTLEY_ISA_AVXVNNI)
#include "kernels/cpu/inner/simd_avx2.h"
#else
#include "kernels/cpu/inner/simd_portable.h"
#endif

#if !defined(MOTLEY_ISA_AVX512) && !defined(MOTLEY_ISA_AVXVNNI)
namespace motley::cpu::MOTLEY_ISA {

// A chain adds up the products of bytes, until they are scaled. VNNI has an
// instruction for each of these two functions.
using Chain = Shorts;

template <bool kSignedCodes>
MOTLEY_INLINE Chain AddDotBytes(Chain sums, Words codes, Words signed_bytes) {
  return sums + (kSignedCodes ? DotSignedBytes(codes, signed_bytes)
                              : DotBytes(codes, signed_bytes));
}

MOTLEY_INLINE Ints AddDotShorts(Ints sums, Shorts a, Shorts b) {
  return sums + DotShorts(a, b);
}

}  // namespace motley::cpu::MOTLEY_ISA
#endif

#endif  // MOTLEY_KERNELS_CPU_INNER_SIMD_H_
