// A mixer or a feed-forward as it lies on a device: its weights and its cache.
// worker/layers/ says what each computes. Weights that a model lacks are null
// or have no rows.

#ifndef MOTLEY_KERNELS_HALF_LAYER_H_
#define MOTLEY_KERNELS_HALF_LAYER_H_

#include <cstdint>
#include <variant>

#include "kernels/operands.h"
#include "kernels/scratch.h"

namespace motley {

// What is the same for all layers in one step.
struct Pass {
  Batch batch;
  ConstMatrix turns;
  float norm_epsilon = 0;
};

struct AttentionLayer {
  Pairing pairing = Pairing::kHalves;
  Weights query, key, value, gate, output;
  const float* query_bias = nullptr;
  const float* key_bias = nullptr;
  const float* value_bias = nullptr;
  const float* query_norm = nullptr;
  const float* key_norm = nullptr;
  KvCache cache;
};

struct DeltaNetLayer {
  int key_heads = 0;
  int value_heads = 0;
  int head_size = 0;
  Weights qkv, gate, alpha, beta, output;
  ConstMatrix taps;
  const float* alpha_bias = nullptr;
  const float* decay_rate = nullptr;
  const float* norm = nullptr;
  Matrix conv_states, memories;
  HeadOrder order = HeadOrder::kTiled;
};

// One feed-forward, or one for each expert.
struct SwiGluLayer {
  Weights gate, up, down;
};

// Brings experts to the device as they are needed. Only in steps of more than
// kDecodeRows.
class ExpertFeed {
 public:
  virtual ~ExpertFeed() = default;

  // As Backend::ExpertMatMul(), for weights that have only a shape.
  virtual void Multiply(ConstMatrix in, Routes routes, const Product& product,
                        Scratch scratch) = 0;
};

// What changes where a host lends routed experts to a card.
struct ExpertLoan {
  // For Backend::PlaceRoutes(), if the two divide the routes between them.
  const int32_t* places = nullptr;
  int32_t* uses = nullptr;
  ExpertFeed* feed = nullptr;  // If the card takes them all.
};

struct MoeLayer {
  // Either the shared expert or the routed ones may be missing.
  int experts_per_row = 0;
  Weights router, shared_gate;
  SwiGluLayer shared, routed;
  ExpertLoan loan;
};

// out += body(RmsNorm(in))
struct HalfLayer {
  using Body =
      std::variant<AttentionLayer, DeltaNetLayer, SwiGluLayer, MoeLayer>;

  const float* norm = nullptr;
  Body body;
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_HALF_LAYER_H_
