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
  CacheTypes cache;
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

// The multi-token-prediction block, which guesses the tokens after the next. It
// shares the model's embedding and head.
struct DrafterSpec {
  WeightSource embedding_norm, hidden_norm;
  WeightSource projection;  // Of the two, normed and side by side.
  BlockSpec block;          // Its mixer is attention.
  WeightSource head_norm;
};

// All that the planner knows of the image encoder, which is loaded apart.
struct EncoderNeeds {
  std::string path;
  int min_tokens = 0;  // Of one image.
  int max_tokens = 0;
  int64_t weight_bytes = 0;
  int64_t scratch_bytes = 0;
  int64_t card_weight_bytes = 0;
  int64_t card_scratch_bytes = 0;  // With a backend's workspace.
  int64_t staging_bytes = 0;       // On the host, whatever the device.
};

struct ModelSpec {
  int width() const { return embedding.cols; }
  int vocabulary() const { return embedding.rows(); }
  int layers() const { return static_cast<int>(blocks.size()); }
  // Routed ones in a layer, or 0 if no layer has a router.
  int experts() const;
  // Of all attention, also the drafter's.
  void SetCacheTypes(CacheTypes types);

  std::string architecture;
  int trained_context = 0;  // With what RoPE scaling adds to it.
  float norm_epsilon = 0;
  std::vector<RotaryPair> rotary;

  WeightSource embedding;
  std::vector<BlockSpec> blocks;
  WeightSource head_norm;
  WeightSource head;  // May be the embedding again.

  // Set only if they are to be used.
  std::optional<DrafterSpec> drafter;
  std::optional<EncoderNeeds> encoder;
};

// Reads only the header, and a few numbers. Errors name the file.
absl::StatusOr<ModelSpec> ReadModelSpec(const GgufFile& file,
                                        const RotaryOptions& rotary = {});

// The drafter of the model that was read from `file`, or NotFound. A model can
// run without it, so a fault in it shows only here.
absl::StatusOr<DrafterSpec> ReadDrafter(const GgufFile& file,
                                        const ModelSpec& model);

}  // namespace motley

#endif  // MOTLEY_MODEL_ARCHITECTURES_MODEL_SPEC_H_
