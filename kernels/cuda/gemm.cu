#include "kernels/cuda/gemm.h"

namespace motley::cuda {

void Gemm(Device& device, ConstMatrix /*in*/,
          std::span<const Product> /*products*/) {
  device.Fail("run Gemm", "it is not written");
}

void ExpertGemm(Device& device, ConstMatrix /*in*/, Routes /*routes*/,
                std::span<const Product> /*products*/) {
  device.Fail("run ExpertGemm", "it is not written");
}

}  // namespace motley::cuda
