#ifndef MOTLEY_KERNELS_CUDA_PLAIN_PRODUCT_H_
#define MOTLEY_KERNELS_CUDA_PLAIN_PRODUCT_H_

#include "kernels/cuda/device.h"
#include "kernels/operands.h"

namespace motley::cuda {

// Backend::MatMul(), or with routes Backend::ExpertMatMul(), for Device::plain:
// a thread for each output, in fp32, with nothing shared between threads.
void PlainProduct(Device& device, ConstMatrix in, Routes routes,
                  const Product& product);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_PLAIN_PRODUCT_H_
