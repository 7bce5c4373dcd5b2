// Products that unpack their weights tile by tile as they go, so that nothing
// but the packed weights is read from memory.

#ifndef MOTLEY_KERNELS_CUDA_GEMM_TILES_H_
#define MOTLEY_KERNELS_CUDA_GEMM_TILES_H_

#include <span>

#include "kernels/cuda/device.h"
#include "kernels/operands.h"

namespace motley::cuda {

// Backend::ExpertMatMul(), or Backend::MatMul() if there are no routes.
void TiledGemm(Device& device, ConstMatrix in, Routes routes,
               std::span<const Product> products);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_GEMM_TILES_H_
