// The functions that the reference's equations are written in.

#ifndef MOTLEY_KERNELS_REFERENCE_SCALAR_MATH_H_
#define MOTLEY_KERNELS_REFERENCE_SCALAR_MATH_H_

#include <cmath>

#include "kernels/operands.h"
#include "kernels/quant/half.h"

namespace motley::reference {

template <typename Element>
double Dot(const float* a, const Element* b, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += double{a[i]} * ToFloat(b[i]);
  return sum;
}

inline double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
inline double Silu(double x) { return x * Sigmoid(x); }
inline double Activate(Activation activation, double x) {
  if (activation == Activation::kSilu) return Silu(x);
  return Sigmoid(activation == Activation::kSigmoid ? x : GeluLogit(x));
}
inline double Softplus(double x) {
  return x > 30 ? x : std::log1p(std::exp(x));
}

}  // namespace motley::reference

#endif  // MOTLEY_KERNELS_REFERENCE_SCALAR_MATH_H_
