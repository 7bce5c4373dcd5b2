#ifndef MOTLEY_KERNELS_CUDA_PACK_H_
#define MOTLEY_KERNELS_CUDA_PACK_H_

#include <cstddef>

#include "kernels/cuda/device.h"
#include "kernels/cuda/transfers.h"
#include "kernels/operands.h"
#include "kernels/weight_source.h"

namespace motley::cuda {

// Streams `source` through the workspace and into `zeroed` device memory, in
// the order of packed.h. The card does the repacking: the host only copies.
Weights Pack(Device& device, Transfers& transfers, const WeightSource& source,
             std::byte* zeroed);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_PACK_H_
