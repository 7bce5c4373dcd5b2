// From version 2.41 (Debian 13) glibc declares the functions that C23 added,
// such as sinpi(), as noexcept. CUDA 12 declares them without, and no .cu file
// compiles. nvcc finds this header before glibc's, and so sees only CUDA's.
// Like glibc's, it is included once for each floating-point type.

#pragma GCC system_header

#pragma push_macro("__GLIBC_USE_IEC_60559_FUNCS_EXT_C23")
#undef __GLIBC_USE_IEC_60559_FUNCS_EXT_C23
#define __GLIBC_USE_IEC_60559_FUNCS_EXT_C23 0
#include_next <bits/mathcalls.h>
#pragma pop_macro("__GLIBC_USE_IEC_60559_FUNCS_EXT_C23")
