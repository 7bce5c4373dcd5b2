#ifndef MOTLEY_KERNELS_CUDA_CARD_FERRY_H_
#define MOTLEY_KERNELS_CUDA_CARD_FERRY_H_

#include <cstddef>
#include <memory>
#include <span>

#include "kernels/cuda/device.h"
#include "kernels/cuda/transfers.h"
#include "kernels/ferry.h"

namespace motley::cuda {

// A Ferry on a stream of its own. `docks` is device memory, which it divides
// equally. The first two arguments must outlive it.
std::unique_ptr<Ferry> MakeCardFerry(Device& device, Transfers& transfers,
                                     std::span<std::byte> docks);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_CARD_FERRY_H_
