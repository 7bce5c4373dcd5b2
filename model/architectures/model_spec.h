// What a model is, with the names and quirks of its file left behind: an
// embedding, blocks and a head. A block is a mixer and a feed-forward.
//
// Weights point into the file that they were read from. Their shapes have been
// checked, so they are the record of all sizes that are not listed beside them.

#ifndef MOTLEY_MODEL_ARCHITECTURES_MODEL_SPEC_H_
#define MOTLEY_MODEL_ARCHITECTURES_MODEL_SPEC_H_

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/operands.h"
#include "kernels/weight_source.h"
#include "model/architectures/rotary_options.h"

namespace motley {

class GgufFile;

struct AttentionSpec {
  int head_size = 0;
  Pairing pairing = Pairing::kHalves;
  WeightSource query, key, value, output;
  // Each of these may be empty.
  WeightSource query_bias, key_bias, value_bias;
  WeightSource query_norm, key_norm;
  WeightSource gate;
};

struct DeltaNetSpec {
  int key_heads = 0;
  int value_heads = 0;
  int head_size = 0;
  WeightSource qkv, gate, alpha, beta, output;
  WeightSource conv;  // A row of taps for each channel.
  WeightSource alpha_bias, decay_rate, norm;
  HeadOrder order = HeadOrder::kTiled;
};

// One feed-forward, or one for each expert.
struct SwiGluSpec {
  WeightSource gate, up, down;
};

struct MoeSpec {
  int experts_per_row = 0;
  WeightSource router;
  SwiGluSpec routed;
  std::optional<SwiGluSpec> shared;
  WeightSource shared_gate;  // One row, with `shared`.
};

// A half layer is a monostate only where a worker has no share of it.
struct BlockSpec {
  WeightSource mixer_norm;
  std::variant<AttentionSpec, DeltaNetSpec, std::monostate> mixer;
  WeightSource feed_forward_norm;
  std::variant<SwiGluSpec, MoeSpec, std::monostate> feed_forward;
};

struct ModelSpec {
  int width() const { return embedding.cols; }
  int vocabulary() const { return embedding.rows(); }
  int layers() const { return static_cast<int>(blocks.size()); }
  // Routed ones in a layer, or 0 if no layer has a router.
  int experts() const;

  std::string architecture;
  int trained_context = 0;  // With what RoPE scaling adds to it.
  float norm_epsilon = 0;
  std::vector<RotaryPair> rotary;

  WeightSource embedding;
  std::vector<BlockSpec> blocks;
  WeightSource head_norm;
  WeightSource head;  // May be the embedding again.
};

// Reads only the header, and a few numbers. Errors name the file.
absl::StatusOr<ModelSpec> ReadModelSpec(const GgufFile& file,
                                        const RotaryOptions& rotary = {});

}  // namespace motley

#endif  // MOTLEY_MODEL_ARCHITECTURES_MODEL_SPEC_H_
