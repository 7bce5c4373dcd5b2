#include "kernels/cuda/card_sampler.h"

namespace motley::cuda {

void CardSampler::Enqueue(Matrix /*logits*/, absl::Span<Draw> /*draws*/) {
  device_.Fail("sample", "it is not written");
}

void CardSampler::Collect() {}

}  // namespace motley::cuda
