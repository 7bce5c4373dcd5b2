#include "kernels/cpu/inner/kernels.h"

#define MOTLEY_QUOTE(name) #name
#define MOTLEY_QUOTE_VALUE(name) MOTLEY_QUOTE(name)

namespace motley::cpu::MOTLEY_ISA {

// The sets beyond AVX2 take from that one what would gain nothing from them.
const KernelSet& Kernels() {
  static const KernelSet kKernels = [] {
#if defined(MOTLEY_ISA_AVX512) || defined(MOTLEY_ISA_AVXVNNI)
    KernelSet set = avx2::Kernels();
#else
    KernelSet set = {.round_to_int8 = RoundToInt8,
                     .round_to_half = RoundToHalf};
#endif
    set.name = MOTLEY_QUOTE_VALUE(MOTLEY_ISA);
    set.multiply_int8 = MultiplyInt8;
#ifndef MOTLEY_ISA_AVXVNNI
    set.multiply_floats = MultiplyFloats;
    set.rms_norm = RmsNorm;
    set.gate = Gate;
    set.blend = Blend;
    set.exponentiate = Exponentiate;
    set.expand_keys = ExpandKeys;
    set.expand_values = ExpandValues;
    set.hadamard = HadamardOfBlocks;
    set.convolve = Convolve;
    set.delta_rule = DeltaRule;
#endif
    return set;
  }();
  return kKernels;
}

}  // namespace motley::cpu::MOTLEY_ISA
