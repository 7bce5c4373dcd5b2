#include "kernels/cuda/delta_net.h"

namespace motley::cuda {

void Convolve(Device& device, const Batch& /*batch*/, ConstMatrix /*in*/,
              ConstMatrix /*taps*/, Matrix /*states*/, Matrix /*out*/) {
  device.Fail("run Convolve", "it is not written");
}

void DeltaRule(Device& device, const Batch& /*batch*/,
               const DeltaInputs& /*in*/, Matrix /*states*/, Matrix /*out*/) {
  device.Fail("run DeltaRule", "it is not written");
}

void GatedDeltaRule(Device& device, const Batch& /*batch*/,
                    const DeltaInputs& /*in*/, const float* /*norm*/,
                    ConstMatrix /*gate*/, Matrix /*states*/, Matrix /*out*/) {
  device.Fail("run GatedDeltaRule", "it is not written");
}

}  // namespace motley::cuda
