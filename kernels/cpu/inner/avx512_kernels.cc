// Only the products gain enough from longer vectors to be compiled once more.

#include "kernels/cpu/inner/kernels.h"

namespace motley::cpu::avx512 {

const KernelSet& Kernels() {
  static const KernelSet kKernels = [] {
    KernelSet set = avx2::Kernels();
    set.name = "avx512";
    set.multiply_floats = MultiplyFloats;
    set.multiply_int8 = MultiplyInt8;
    return set;
  }();
  return kKernels;
}

}  // namespace motley::cpu::avx512
