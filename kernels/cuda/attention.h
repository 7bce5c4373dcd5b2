// Attention over the paged cache. Backend describes the primitives.

#ifndef MOTLEY_KERNELS_CUDA_ATTENTION_H_
#define MOTLEY_KERNELS_CUDA_ATTENTION_H_

#include "kernels/cuda/device.h"
#include "kernels/half_layer.h"
#include "kernels/operands.h"

namespace motley::cuda {

void ComputeTurns(Device& device, const Position* positions,
                  const RotaryPair* pairs, Matrix turns);
void Rotate(Device& device, ConstMatrix turns, Pairing pairing, int head_size,
            Matrix x);
void StoreKv(Device& device, const Batch& batch, ConstMatrix keys,
             ConstMatrix values, const KvCache& cache);

// In one launch, all that lies between a layer's projections and Attend(): the
// biases, the norms of heads, Rotate() and StoreKv().
void PrepareAttention(Device& device, const Pass& pass,
                      const AttentionLayer& layer, Matrix queries,
                      ConstMatrix keys, ConstMatrix values);

// If `gate` has columns, it is as wide as `out`, which is multiplied by its
// sigmoid. Up to kDecodeRows rows take one launch, and more at most two; no
// grid depends on the context. In a sequence of more than kDecodeRows rows, a
// value that is not finite may also spoil the few rows just before its own.
void Attend(Device& device, const Batch& batch, ConstMatrix queries,
            const KvCache& cache, ConstMatrix gate, Matrix out);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_ATTENTION_H_
