// The kernels behind CardSampler, and what it tells them.

#ifndef MOTLEY_KERNELS_CUDA_SAMPLE_H_
#define MOTLEY_KERNELS_CUDA_SAMPLE_H_

#include <cstdint>

#include "base/range.h"
#include "kernels/cuda/device.h"
#include "kernels/operands.h"
#include "kernels/reference/sampling_rules.h"
#include "kernels/sampling.h"

namespace motley::cuda {

// A bias, and then the penalties for `repeats` occurrences. A row's edits are
// sorted by token, and those of one token apply in order.
struct LogitEdit {
  int32_t token = 0;
  float bias = 0;
  int32_t repeats = 0;
  float original = 0;  // The card's own: the logit before any edit.
};

inline constexpr int32_t kNoMask = -1;

// One row's draw.
struct DrawOrder {
  int32_t mask = kNoMask;  // Its first word. It has a bit for each token.
  Range edits;
  Penalties penalties;
  int32_t top_k = 0;  // Below the vocabulary. 0 keeps all, and 1 is greedy.
  float top_p = 1;
  float temperature = 1;  // Above 0.
  double log_min_p = 0;
  double uniform = 0;
  // The chosen token, and then the likeliest ones: no more than there are.
  Range results;
};

// In place of a chosen token. The row's other results are then garbage.
inline constexpr int32_t kLogitsNotFinite = -1;
inline constexpr int32_t kEveryTokenBanned = -2;

// Draws from each row in two launches, and leaves `logits` edited. All pointers
// are to the card's memory, outside `workspace`.
void Sample(Device& device, Workspace workspace, Matrix logits,
            const DrawOrder* orders, const uint32_t* masks, LogitEdit* edits,
            TokenLogprob* results);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_SAMPLE_H_
