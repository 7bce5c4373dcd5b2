// A long step shows the host that it advances, by writing to its memory. So a
// card that hangs is told from one that is slow, and neither side ever waits.

#ifndef MOTLEY_KERNELS_CUDA_BEAT_H_
#define MOTLEY_KERNELS_CUDA_BEAT_H_

#include "kernels/cuda/device.h"

namespace motley::cuda {

// Between kernels. One that may itself run for seconds calls BeatFromBlock().
void Beat(Device& device);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_BEAT_H_
