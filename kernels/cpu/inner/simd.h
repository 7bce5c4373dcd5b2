// Vectors, and the few functions that differ between instruction sets.

#ifndef MOTLEY_KERNELS_CPU_INNER_SIMD_H_
#define MOTLEY_KERNELS_CPU_INNER_SIMD_H_

#if defined(MOTLEY_ISA_AVX512)
#include "kernels/cpu/inner/simd_avx512.h"
#elif defined(MOTLEY_ISA_AVX2)
#include "kernels/cpu/inner/simd_avx2.h"
#else
#include "kernels/cpu/inner/simd_portable.h"
#endif

#endif  // MOTLEY_KERNELS_CPU_INNER_SIMD_H_
