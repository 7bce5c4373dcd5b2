// Loops that pass once or twice over a row.

#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/cpu/inner/kernels.h"
#include "kernels/cpu/inner/simd.h"

namespace motley::cpu::MOTLEY_ISA {
namespace {

// Within 2 units in the last place. It is 0 below -87, stops growing at 88,
// and passes NaN on.
MOTLEY_INLINE Floats Exp(Floats x) {
  const Floats capped = x > 88.0F ? Splat(88) : x;
  // x = n ln 2 + r, with ln 2 in two parts so that r is exact.
  constexpr auto kLn2Low = 0x1.7f7d1cp-20F;
  constexpr auto kLn2High = static_cast<float>(std::numbers::ln2 - kLn2Low);
  const Floats rounded =
      MulAdd(capped, Splat(std::numbers::log2e_v<float>), Splat(kRounder));
  const Floats n = rounded - kRounder;
  const Floats r =
      MulAdd(n, Splat(-kLn2Low), MulAdd(n, Splat(-kLn2High), capped));
  Floats series = Splat(1.0F / 5040);
  constexpr float kTerms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6,
                              0.5F,       1,          1};
  MOTLEY_UNROLL
  for (const float term : kTerms) series = MulAdd(series, r, Splat(term));
  const auto power = As<Floats>((As<Words>(rounded) + 127) << 23);
  return x < -87.0F ? Floats{} : series * power;
}

// top * sigmoid(x)
MOTLEY_INLINE Floats TimesSigmoid(Floats top, Floats x) {
  return top / (1.0F + Exp(-x));
}

}  // namespace

void RmsNorm(const float* in, const float* weight, int count, float epsilon,
             float* out) {
  RowSum squares;
  ForEachVector(count, [&](int i, int n) {
    const Floats x = Load(in + i, n);
    Floats& sums = squares.Next();
    sums = MulAdd(x, x, sums);
  });
  const float scale =
      1 / std::sqrt(squares.Total() / static_cast<float>(count) + epsilon);
  ForEachVector(count, [&](int i, int n) {
    Store(Load(in + i, n) * scale * Load(weight + i, n), out + i, n);
  });
}

void Gate(Activation activation, const float* gate, int count, float* x) {
  ForEachVector(count, [&](int i, int n) {
    Floats g = Load(gate + i, n);
    if (activation == Activation::kGeluShare) g = GeluLogit(g);
    Floats top = Load(x + i, n);
    if (activation == Activation::kSilu) top *= g;
    Store(TimesSigmoid(top, g), x + i, n);
  });
}

void Blend(const float* y, float y_scale, int count, float x_scale, float* x) {
  ForEachVector(count, [&](int i, int n) {
    Store(MulAdd(Load(y + i, n), Splat(y_scale), Load(x + i, n) * x_scale),
          x + i, n);
  });
}

SoftmaxTerms Exponentiate(float scale, int count, float* x) {
  constexpr float kNothing = -std::numeric_limits<float>::infinity();
  Floats largest_so_far = Splat(kNothing);
  ForEachVector(count, [&](int i, int n) {
    const Floats v = Load(x + i, n, kNothing);
    largest_so_far = v > largest_so_far ? v : largest_so_far;
  });
  const float largest = LargestOf(largest_so_far) * scale;
  RowSum sum;
  ForEachVector(count, [&](int i, int n) {
    const Floats term = Exp(Load(x + i, n, kNothing) * scale - largest);
    Store(term, x + i, n);
    sum.Next() += term;
  });
  return {largest, sum.Total()};
}

void Convolve(const float* const* window, ConstMatrix taps, float* out) {
  ForEachVector(taps.cols, [&](int i, int n) {
    Floats sum = {};
    for (int j = 0; j < taps.rows; ++j) {
      sum = MulAdd(Load(taps.row(j) + i, n), Load(window[j] + i, n), sum);
    }
    Store(TimesSigmoid(sum, sum), out + i, n);
  });
}

}  // namespace motley::cpu::MOTLEY_ISA
