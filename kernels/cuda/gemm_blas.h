// Dense products through cuBLAS, on weights unpacked into the workspace.

#ifndef MOTLEY_KERNELS_CUDA_GEMM_BLAS_H_
#define MOTLEY_KERNELS_CUDA_GEMM_BLAS_H_

#include <span>

#include "kernels/cuda/device.h"
#include "kernels/operands.h"

namespace motley::cuda {

// A narrower input might not fit in the workspace once it is padded.
inline constexpr int kLeastBlasCols = 64;

// Sums are in fp32. On kSm70 the factors are halves, except for F32 weights.
void BlasGemm(Device& device, ConstMatrix in,
              std::span<const Product> products);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_GEMM_BLAS_H_
