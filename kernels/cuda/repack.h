#ifndef MOTLEY_KERNELS_CUDA_REPACK_H_
#define MOTLEY_KERNELS_CUDA_REPACK_H_

#include "kernels/cuda/device.h"
#include "kernels/ferry.h"
#include "kernels/operands.h"

namespace motley::cuda {

// Matrices that have come from the hosts: the slices are in device memory.
struct Cargo {
  HostedSlice slices[kMaxExpertHosts];
  int count = 0;
};

// Turns the CPU's layout into that of packed.h, and writes all of `to`.
void Repack(Device& device, const Cargo& from, Weights to);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_REPACK_H_
