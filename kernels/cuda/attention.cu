#include "kernels/cuda/attention.h"

namespace motley::cuda {

void ComputeTurns(Device& device, const Position* /*positions*/,
                  const RotaryPair* /*pairs*/, Matrix /*turns*/) {
  device.Fail("run ComputeTurns", "it is not written");
}

void Rotate(Device& device, ConstMatrix /*turns*/, Pairing /*pairing*/,
            int /*head_size*/, Matrix /*x*/) {
  device.Fail("run Rotate", "it is not written");
}

void StoreKv(Device& device, const Batch& /*batch*/, ConstMatrix /*keys*/,
             ConstMatrix /*values*/, const KvCache& /*cache*/) {
  device.Fail("run StoreKv", "it is not written");
}

void PrepareAttention(Device& device, const Pass& /*pass*/,
                      const AttentionLayer& /*layer*/, Matrix /*queries*/,
                      ConstMatrix /*keys*/, ConstMatrix /*values*/) {
  device.Fail("run PrepareAttention", "it is not written");
}

void Attend(Device& device, const Batch& /*batch*/, ConstMatrix /*queries*/,
            const KvCache& /*cache*/, ConstMatrix /*gate*/, Matrix /*out*/) {
  device.Fail("run Attend", "it is not written");
}

}  // namespace motley::cuda
