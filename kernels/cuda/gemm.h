// Products of more than kDecodeRows rows, which are bound by arithmetic.
// Backend describes the primitives. Every product here has weights.
//
// F32 weights are multiplied in fp32. For others the input may be rounded to
// halves or to bytes, under scales that let it have the range of fp32.

#ifndef MOTLEY_KERNELS_CUDA_GEMM_H_
#define MOTLEY_KERNELS_CUDA_GEMM_H_

#include <span>

#include "kernels/cuda/device.h"
#include "kernels/operands.h"

namespace motley::cuda {

void Gemm(Device& device, ConstMatrix in, std::span<const Product> products);

void ExpertGemm(Device& device, ConstMatrix in, Routes routes,
                std::span<const Product> products);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_GEMM_H_
