// How much memory a range of layers takes. The planner budgets with these
// figures and the worker allocates with them. A backend's own workspace comes
// on top.

#ifndef MOTLEY_MODEL_ARCHITECTURES_FOOTPRINT_H_
#define MOTLEY_MODEL_ARCHITECTURES_FOOTPRINT_H_

#include <cstdint>

#include "base/range.h"
#include "model/architectures/model_spec.h"

namespace motley {

inline constexpr int64_t kFloatBytes = sizeof(float);

struct Footprint {
  // With the head and the drafter if the range ends the model. Never with the
  // embedding, whose rows are read from the file as they are needed.
  int64_t weight_bytes = 0;
  // The same as a card holds them.
  int64_t card_weight_bytes = 0;
  // The weights in the largest matrix, counting each expert's apart.
  int64_t matrix_weights = 0;
  // One page of keys and values, in all of the range's layers.
  int64_t page_bytes = 0;
  // One sequence's recurrent state, and so also one checkpoint.
  int64_t state_bytes = 0;
  // What a sequence logs for each draft that it may check.
  int64_t log_bytes = 0;
  // For each row of a step: the floats that live during it, and the most
  // values that go into one product.
  int64_t scratch_floats_per_row = 0;
  int64_t input_values_per_row = 0;
};

Footprint FootprintOf(const ModelSpec& model, Range layers);

// The most rows of a step that go through the head. plan.proto's Capacity
// explains the arguments.
constexpr int HeadRows(int slots, int draft_rows, int logit_rows) {
  return slots + (draft_rows > 0 ? kMaxDrafts : 0) + logit_rows;
}

// The vectors that a drafter keeps: one for each slot, one of zeros, and two
// for each row of a step.
constexpr int DrafterVectors(int slots, int rows) {
  return slots + 1 + 2 * rows;
}

// For steps of up to `rows` rows, of which `head_rows` go through the head.
WorkBounds WorkBoundsOf(const ModelSpec& model, Range layers, int rows,
                        int head_rows);
int64_t ScratchFloats(const Footprint& footprint, int rows);

// The cache's shape; its pages are for the caller to allocate.
KvCache KvCacheOf(const AttentionSpec& attention);

// Of one part of a sequence's recurrent state, and of the log behind it.
struct StateSize {
  int64_t FloatsWith(int drafts) const {
    return floats + int64_t{drafts} * floats_per_draft;
  }

  int floats = 0;
  int floats_per_draft = 0;
};

// The two parts of a delta net's.
StateSize ConvStateSize(const DeltaNetSpec& net);
StateSize MemorySize(const DeltaNetSpec& net);

}  // namespace motley

#endif  // MOTLEY_MODEL_ARCHITECTURES_FOOTPRINT_H_
