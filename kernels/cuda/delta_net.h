// The gated delta net. Backend describes the primitives.

#ifndef MOTLEY_KERNELS_CUDA_DELTA_NET_H_
#define MOTLEY_KERNELS_CUDA_DELTA_NET_H_

#include "kernels/cuda/device.h"
#include "kernels/operands.h"

namespace motley::cuda {

// In one launch. `out` may not overlap `in`.
void Convolve(Device& device, const Batch& batch, ConstMatrix in,
              ConstMatrix taps, Matrix states, Matrix out);

// In one launch. Here and below, the state is in the reference's order, and
// in.qkv, `states` and `out` must start at a multiple of 16 bytes.
void DeltaRule(Device& device, const Batch& batch, const DeltaInputs& in,
               Matrix states, Matrix out);

// For up to kDecodeRows rows, in one launch: DeltaRule(), then RmsNorm() of
// each head by `norm` and in.epsilon, then Gate() by the silu of `gate`.
void GatedDeltaRule(Device& device, const Batch& batch, const DeltaInputs& in,
                    const float* norm, ConstMatrix gate, Matrix states,
                    Matrix out);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_DELTA_NET_H_
