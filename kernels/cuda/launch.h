#ifndef MOTLEY_KERNELS_CUDA_LAUNCH_H_
#define MOTLEY_KERNELS_CUDA_LAUNCH_H_

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

#include "base/units.h"
#include "kernels/cuda/device.h"

namespace motley::cuda {

// What any card gives a block without being asked.
inline constexpr int kDefaultSharedBytes = 48 * kKiB;

struct Grid {
  dim3 blocks;
  int threads = 0;
  int64_t shared_bytes = 0;  // See SharedMemory().
};

// Enough blocks to give each of `count` items a thread.
inline Grid GridFor(int64_t count) {
  constexpr int kThreads = 256;
  return {dim3(DivideRoundingUp(count, kThreads)), kThreads};
}

// The one way in which kernels are started. An empty grid is passed over.
template <typename... Parameters>
void Launch(Device& device, void (*kernel)(Parameters...), const Grid& grid,
            std::type_identity_t<Parameters>... arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  if (grid.shared_bytes > kDefaultSharedBytes) {
    device.Check(cudaFuncSetAttribute(
                     kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                     device.block_shared_bytes),
                 "get more shared memory");
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = grid.blocks;
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = device.stream;
  device.Check(cudaLaunchKernelEx(&config, kernel, arguments...),
               "launch a kernel");
}

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_LAUNCH_H_
