#ifndef MOTLEY_KERNELS_CUDA_CARD_SAMPLER_H_
#define MOTLEY_KERNELS_CUDA_CARD_SAMPLER_H_

#include "absl/types/span.h"
#include "kernels/backend.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/transfers.h"

namespace motley::cuda {

// Backend::Sample(), on the card: only the chosen tokens come back.
class CardSampler {
 public:
  CardSampler(Device& device, Transfers& transfers)
      : device_(device), transfers_(transfers) {}

  // At most once between two calls of Collect().
  void Enqueue(Matrix logits, absl::Span<Draw> draws);

  // Gives the draws, if any, their results. Call it after Transfers::Wait().
  void Collect();

 private:
  Device& device_;
  Transfers& transfers_;
};

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_CARD_SAMPLER_H_
