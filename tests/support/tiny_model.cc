#include "tests/support/tiny_model.h"

#include <unistd.h>

#include <cmath>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "tests/support/random_floats.h"

namespace motley {

GgufWriter TinyModel() {
  GgufWriter writer;
  writer.SetString("general.architecture", "qwen35moe");
  writer.SetStrings("tokenizer.ggml.tokens",
                    std::vector<std::string>(kTinyVocabulary, "x"));
  writer.SetFloat("qwen35moe.attention.layer_norm_rms_epsilon", 1e-6F);
  writer.SetInt32s("qwen35moe.rope.dimension_sections", {3, 2, 1, 0});
  const std::pair<const char*, int> sizes[] = {{"block_count", kTinyLayers},
                                               {"context_length", kTinyContext},
                                               {"embedding_length", kTinyWidth},
                                               {"attention.head_count", 4},
                                               {"attention.head_count_kv", 2},
                                               {"attention.key_length", 24},
                                               {"rope.dimension_count", 12},
                                               {"full_attention_interval", 2},
                                               {"ssm.conv_kernel", 4},
                                               {"ssm.state_size", 16},
                                               {"ssm.group_count", 2},
                                               {"ssm.time_step_rank", 4},
                                               {"expert_count", 5},
                                               {"expert_used_count", 2}};
  for (const auto& [key, size] : sizes) {
    writer.SetUint32(absl::StrCat("qwen35moe.", key), size);
  }

  using enum TensorType;
  constexpr int kD = kTinyWidth;
  std::string prefix;
  uint32_t seed = 0;
  const auto add = [&](const char* name, TensorType type,
                       const std::vector<int64_t>& shape, float mean = 0) {
    int64_t count = 1;
    for (const int64_t length : shape) count *= length;
    std::vector<float> weights = RandomFloats(
        count, ++seed, 2 / std::sqrt(static_cast<float>(shape[0])));
    for (float& weight : weights) weight += mean;
    writer.AddWeights(prefix + name, type, shape, weights);
  };
  add("token_embd.weight", kQ6_K, {kD, kTinyVocabulary});
  add("output_norm.weight", kF32, {kD}, 1);
  for (int layer = 0; layer < kTinyLayers; ++layer) {
    prefix = absl::StrCat("blk.", layer, ".");
    add("attn_norm.weight", kF32, {kD}, 1);
    add("post_attention_norm.weight", kF32, {kD}, 1);
    if (layer % 2 == 1) {
      add("attn_q.weight", kQ4_K, {kD, 192});
      add("attn_k.weight", kQ8_0, {kD, 48});
      add("attn_v.weight", kBF16, {kD, 48});
      add("attn_output.weight", kQ4_0, {96, kD});
      add("attn_q_norm.weight", kF32, {24}, 1);
      add("attn_k_norm.weight", kF32, {24}, 1);
    } else {
      add("attn_qkv.weight", kQ5_K, {kD, 128});
      add("attn_gate.weight", kF16, {kD, 64});
      add("ssm_alpha.weight", kF32, {kD, 4});
      add("ssm_beta.weight", kQ8_0, {kD, 4});
      add("ssm_conv1d.weight", kF32, {4, 128});
      add("ssm_dt.bias", kF32, {4}, -3);
      add("ssm_a", kF32, {4}, -1);
      add("ssm_norm.weight", kF32, {16}, 1);
      add("ssm_out.weight", kQ8_0, {64, kD});
    }
    add("ffn_gate_inp.weight", kF32, {kD, 5});
    add("ffn_gate_exps.weight", kQ4_0, {kD, 32, 5});
    add("ffn_up_exps.weight", kQ8_0, {kD, 32, 5});
    add("ffn_down_exps.weight", kQ8_0, {32, kD, 5});
    add("ffn_gate_inp_shexp.weight", kF16, {kD});
    add("ffn_gate_shexp.weight", kF16, {kD, 64});
    add("ffn_up_shexp.weight", kF16, {kD, 64});
    add("ffn_down_shexp.weight", kF16, {64, kD});
  }
  return writer;
}

absl::StatusOr<GgufFile> WriteAndOpen(const GgufWriter& writer) {
  const std::string path = std::filesystem::temp_directory_path() /
                           absl::StrCat("motley-test-", getpid(), ".gguf");
  RETURN_IF_ERROR(writer.Write(path));
  absl::StatusOr<GgufFile> file = GgufFile::Open(path);
  std::filesystem::remove(path);
  return file;
}

}  // namespace motley
