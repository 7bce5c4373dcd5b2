// How much memory a range of layers takes. The planner budgets with these
// figures and the worker allocates with them. A backend's own workspace comes
// on top.

#ifndef MOTLEY_MODEL_ARCHITECTURES_FOOTPRINT_H_
#define MOTLEY_MODEL_ARCHITECTURES_FOOTPRINT_H_

#include <cstdint>

#include "base/range.h"
#include "model/architectures/model_spec.h"

namespace motley {

struct Footprint {
  // With the head if the range ends the model. Never with the embedding, whose
  // rows are read from the file as they are needed.
  int64_t weight_bytes = 0;
  // The same as a card holds them.
  int64_t card_weight_bytes = 0;
  // The weights in the largest matrix, counting each expert's apart.
  int64_t matrix_weights = 0;
  // One page of keys and values, in all of the range's layers.
  int64_t page_bytes = 0;
  // One sequence's recurrent state, and so also one checkpoint.
  int64_t state_bytes = 0;
  // For each row of a step: the floats that live during it, and the most
  // values that go into one product.
  int64_t scratch_floats_per_row = 0;
  int64_t input_values_per_row = 0;
};

Footprint FootprintOf(const ModelSpec& model, Range layers);

// For steps of up to `rows` rows of up to `sequences` sequences.
WorkBounds WorkBoundsOf(const ModelSpec& model, Range layers, int rows,
                        int sequences);
int64_t ScratchFloats(const Footprint& footprint, int rows);

// The cache's shape; its pages are for the caller to allocate.
KvCache KvCacheOf(const AttentionSpec& attention);

// The two parts of a delta net's state for one sequence.
int ConvStateFloats(const DeltaNetSpec& net);
int MemoryFloats(const DeltaNetSpec& net);

}  // namespace motley

#endif  // MOTLEY_MODEL_ARCHITECTURES_FOOTPRINT_H_
