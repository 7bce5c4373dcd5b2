#include "kernels/cpu/kernel_set.h"

#ifdef MOTLEY_HAS_AVX2
#include <cpuid.h>
#endif

namespace motley::cpu {

std::vector<const KernelSet*> UsableKernelSets() {
  std::vector<const KernelSet*> sets;
#ifdef MOTLEY_HAS_AVX2
  // Not every compiler's __builtin_cpu_supports() knows F16C.
  unsigned features = 0;
  unsigned unused = 0;
  __get_cpuid(1, &unused, &unused, &features, &unused);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      (features & bit_F16C) != 0) {
    sets.push_back(&avx2::Kernels());
  }
#endif
  sets.push_back(&portable::Kernels());
  return sets;
}

}  // namespace motley::cpu
