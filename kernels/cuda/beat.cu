#include "kernels/cuda/beat.h"

#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/launch.h"

namespace motley::cuda {
namespace {

__global__ void BeatKernel(uint32_t* progress) { BeatFromBlock(progress); }

}  // namespace

void Beat(Device& device) {
  Launch(device, BeatKernel, {dim3(1), kWarpSize}, device.progress);
}

}  // namespace motley::cuda
