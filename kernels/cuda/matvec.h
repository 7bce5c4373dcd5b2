// Products of up to kDecodeRows rows, which are bound by reading the weights.

#ifndef MOTLEY_KERNELS_CUDA_MATVEC_H_
#define MOTLEY_KERNELS_CUDA_MATVEC_H_

#include <span>

#include "kernels/cuda/device.h"
#include "kernels/operands.h"

namespace motley::cuda {

// Rows, and what is done to them on their way into a product. That costs next
// to nothing, where a kernel of its own would cost as much as a small product.
struct MatVecInput {
  ConstMatrix values;
  const float* norm = nullptr;  // The weight of an RmsNorm().
  float epsilon = 0;
  const float* gate = nullptr;      // Times silu of this, shaped as `values`.
  const float* row_gate = nullptr;  // Times sigmoid of this, one a row.
};

// out = addend + weights * in. With routes it is Backend::ExpertMatMul(), and
// if they are summed, Backend::AddRouted() as well.
struct MatVec {
  Weights weights;
  MatVecInput in;
  Matrix out;
  const float* addend = nullptr;  // Shaped as `out`, which it may be.
  Routes routes;
  bool sum_routes = false;  // Not with a norm.
};

// Up to four run in one launch, so none may read what another writes. Weights
// of no rows are passed over.
void MatVecs(Device& device, std::span<const MatVec> products);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_MATVEC_H_
