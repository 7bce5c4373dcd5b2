// A checkpoint's config.json, and the GGUF metadata that says the same.

#ifndef MOTLEY_MODEL_HUB_CHECKPOINT_CONFIG_H_
#define MOTLEY_MODEL_HUB_CHECKPOINT_CONFIG_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/gguf/writer.h"

namespace motley::hub {

// What sets the checkpoints of one architecture apart.
struct Family {
  const char* model_type;     // In config.json.
  const char* architecture;   // In GGUF.
  int default_head_size = 0;  // 0 means the width over the number of heads.
  bool adjacent_rope_pairs = false;  // GGUF rotates (2j, 2j+1).
  bool attention_biases = false;
  bool head_norms = false;
  bool experts = false;
  // Delta-net layers, gated attention, norms of 1 + w and a shared expert.
  bool hybrid = false;
};

struct RopeConfig {
  int64_t dimensions = 0;
  double base = 0;
  std::vector<int32_t> sections;  // Hybrids only.
  std::vector<float> divisors;    // Llama 3 only: one for each pair's angle.
  double factor = 1;              // Of linear scaling or of YaRN.
  int64_t yarn_context = 0;       // YaRN only: the context before scaling.
};

struct DeltaNetConfig {
  int64_t attention_interval = 1;  // Every nth layer has attention instead.
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t head_size = 0;
  int64_t conv_kernel = 0;
};

struct CheckpointConfig {
  Family family;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t vocabulary = 0;
  int64_t context = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t ffn_width = 0;  // Of one expert, where there are experts.
  int64_t experts = 0;
  int64_t experts_used = 0;
  int64_t shared_expert_width = 0;
  double norm_epsilon = 0;
  bool may_tie_embeddings = false;
  // What config.json announces. The weights may tell otherwise.
  bool has_drafter = false;
  bool has_encoder = false;
  RopeConfig rope;
  DeltaNetConfig delta_net;
};

// Unimplemented means a model that motley would not compute rightly.
absl::StatusOr<CheckpointConfig> ReadConfig(const std::string& directory);

void WriteConfig(const CheckpointConfig& config, bool with_drafter,
                 GgufWriter& writer);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_CHECKPOINT_CONFIG_H_
