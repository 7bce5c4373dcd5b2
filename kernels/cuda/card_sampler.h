#ifndef MOTLEY_KERNELS_CUDA_CARD_SAMPLER_H_
#define MOTLEY_KERNELS_CUDA_CARD_SAMPLER_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "base/range.h"
#include "kernels/backend.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/sample.h"
#include "kernels/cuda/transfers.h"

namespace motley::cuda {

// Backend::Sample(), on the card: only the chosen tokens come back. They are
// Sampler's, unless rounding decides at the edge between two tokens, and do not
// depend on the other rows.
class CardSampler {
 public:
  CardSampler(Device& device, Transfers& transfers)
      : device_(device), transfers_(transfers) {}

  // At most once between two calls of Collect().
  void Enqueue(Matrix logits, absl::Span<Draw> draws);

  // Gives the draws, if any, their results. Call it after Transfers::Wait().
  void Collect();

 private:
  // One upload, two launches and one download.
  void EnqueueRows(Matrix logits, Range rows);

  Device& device_;
  Transfers& transfers_;

  absl::Span<Draw> draws_;
  std::vector<TokenLogprob> results_;
  std::vector<int> starts_;  // Of each draw's results, and then their end.

  // Kept only for their memory.
  std::vector<DrawOrder> orders_;
  std::vector<uint32_t> masks_;
  std::vector<LogitEdit> edits_;
  std::vector<std::byte> message_;
};

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_CARD_SAMPLER_H_
