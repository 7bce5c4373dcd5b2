#include "kernels/cpu/kernel_set.h"

#ifdef MOTLEY_HAS_AVX2
#include <cpuid.h>
#endif

namespace motley::cpu {

std::vector<const KernelSet*> UsableKernelSets() {
  std::vector<const KernelSet*> sets;
#ifdef MOTLEY_HAS_AVX2
  // Not every compiler's __builtin_cpu_supports() knows F16C and AVX-VNNI.
  unsigned features = 0;
  unsigned unused = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  unsigned later_features = 0;
  __get_cpuid_count(7, 1, &later_features, &unused, &unused, &unused);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      (features & bit_F16C) != 0) {
    if (__builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512vbmi") &&
        __builtin_cpu_supports("avx512vnni")) {
      sets.push_back(&avx512::Kernels());
    }
    if ((later_features & bit_AVXVNNI) != 0) {
      sets.push_back(&avxvnni::Kernels());
    }
    sets.push_back(&avx2::Kernels());
  }
#endif
  sets.push_back(&portable::Kernels());
  return sets;
}

}  // namespace motley::cpu
