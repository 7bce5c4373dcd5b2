#include "kernels/cpu/inner/kernels.h"

#define MOTLEY_QUOTE(name) #name
#define MOTLEY_QUOTE_VALUE(name) MOTLEY_QUOTE(name)

namespace motley::cpu::MOTLEY_ISA {

const KernelSet& Kernels() {
  static constexpr KernelSet kKernels = {
      .name = MOTLEY_QUOTE_VALUE(MOTLEY_ISA),
      .multiply_floats = MultiplyFloats,
      .multiply_int8 = MultiplyInt8,
      .round_to_int8 = RoundToInt8,
      .round_to_half = RoundToHalf,
      .rms_norm = RmsNorm,
      .gate = Gate,
      .blend = Blend,
      .exponentiate = Exponentiate,
      .expand_keys = ExpandKeys,
      .expand_values = ExpandValues,
      .hadamard = HadamardOfBlocks,
      .convolve = Convolve,
      .delta_rule = DeltaRule,
  };
  return kKernels;
}

}  // namespace motley::cpu::MOTLEY_ISA
