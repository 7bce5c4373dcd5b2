// Every tensor type's description. kernels/quant/format.h says what one has.

#ifndef MOTLEY_KERNELS_QUANT_FORMATS_H_
#define MOTLEY_KERNELS_QUANT_FORMATS_H_

#include "kernels/quant/format.h"
#include "kernels/quant/grid_formats.h"
#include "kernels/quant/scalar_formats.h"

namespace motley {

struct F32 : FloatFormat<TensorType::kF32, float> {
  static constexpr const char* kName = "F32";
};
struct F16 : FloatFormat<TensorType::kF16, Half> {
  static constexpr const char* kName = "F16";
};
struct BF16 : FloatFormat<TensorType::kBF16, BFloat16> {
  static constexpr const char* kName = "BF16";
};

template <typename... Formats>
struct FormatList {
  static constexpr void ForEach(auto visit) { (visit(Formats{}), ...); }
  // As a call, it would cost a kernel its registers.
  [[gnu::always_inline]] static constexpr void With(TensorType type,
                                                    auto visit) {
    static_cast<void>(
        ((type == Formats::kType && (visit(Formats{}), true)) || ...));
  }
};

using AllFormats =
    FormatList<F32, F16, BF16, Q8_0, Q4_0, Q4_K, Q5_K, Q6_K, Q2_K, Q3_K, Q4_1,
               Q5_0, Q5_1, MXFP4, IQ4_NL, IQ4_XS, IQ3_S, IQ3_XXS, IQ2_S, IQ2_XS,
               IQ2_XXS, IQ1_M, IQ1_S, TQ2_0, TQ1_0, Q2_0, PQ2_0, Q1_0>;

// Calls `visit` with a value of the format that describes `type`.
template <typename Visitor>
[[gnu::always_inline]] constexpr void WithFormat(TensorType type,
                                                 Visitor visit) {
  AllFormats::With(type, visit);
}

}  // namespace motley

#endif  // MOTLEY_KERNELS_QUANT_FORMATS_H_
