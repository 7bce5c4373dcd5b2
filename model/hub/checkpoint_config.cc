#include "model/hub/checkpoint_config.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "model/hub/json.h"

namespace motley::hub {
namespace {

constexpr Family kFamilies[] = {
    {.model_type = "llama",
     .architecture = "llama",
     .adjacent_rope_pairs = true},
    {.model_type = "qwen2", .architecture = "qwen2", .attention_biases = true},
    {.model_type = "qwen3",
     .architecture = "qwen3",
     .default_head_size = 128,
     .head_norms = true},
    {.model_type = "qwen3_moe",
     .architecture = "qwen3moe",
     .head_norms = true,
     .experts = true},
    {.model_type = "qwen3_5",
     .architecture = "qwen35",
     .default_head_size = 256,
     .head_norms = true,
     .hybrid = true},
    {.model_type = "qwen3_5_moe",
     .architecture = "qwen35moe",
     .default_head_size = 256,
     .head_norms = true,
     .experts = true,
     .hybrid = true},
};

constexpr int64_t kMaxSize = 1 << 22;  // So that products cannot overflow.

absl::StatusOr<Family> FamilyOf(const Json& json) {
  const absl::string_view type = json["model_type"].String();
  for (const Family& family : kFamilies) {
    if (absl::StripSuffix(type, "_text") == family.model_type) return family;
  }
  return absl::UnimplementedError(absl::StrFormat(
      "the model_type %s is not supported. Use a model of type %s.",
      Quoted(type),
      absl::StrJoin(kFamilies, ", ", [](std::string* out, const Family& f) {
        out->append(f.model_type);
      })));
}

// Keeps the first error, and goes on with harmless values.
class ConfigReader {
 public:
  // A multimodal model keeps its language model's settings in text_config.
  ConfigReader(const Json& root, const Family& family)
      : root_(root), json_(root["text_config"].Or(root)) {
    config_.family = family;
  }

  absl::StatusOr<CheckpointConfig> Read() && {
    RefuseVariants();
    ReadSizes();
    ReadRope();
    if (config_.family.experts) ReadExperts();
    if (config_.family.hybrid) ReadDeltaNet();
    RETURN_IF_ERROR(status_);
    return std::move(config_);
  }

 private:
  void Require(bool holds, absl::string_view rule) {
    if (holds) return;
    status_.Update(absl::InvalidArgumentError(
        absl::StrCat(rule, ". Restore the model's own config.json.")));
  }

  void RefuseIf(bool present, absl::string_view feature) {
    if (!present) return;
    status_.Update(absl::UnimplementedError(
        absl::StrCat(feature, " is not supported. Use a model without it.")));
  }

  int64_t Size(absl::string_view key, std::optional<int64_t> fallback = {},
               int64_t limit = kMaxSize) {
    const Json value = json_[key];
    const int64_t size = (value.is_null() ? fallback : value.Int()).value_or(0);
    Require(
        size >= 1 && size <= limit,
        absl::StrFormat("%s must be a whole number from 1 to %d", key, limit));
    return std::clamp<int64_t>(size, 1, limit);
  }

  double Positive(const Json& object, absl::string_view key, double fallback) {
    if (object[key].is_null()) return fallback;
    const double number = object[key].Number().value_or(0);
    const bool valid = number > 1e-30 && number < 1e30;
    Require(valid, absl::StrCat(key, " must be a positive number"));
    return valid ? number : fallback;
  }

  void RefuseVariants() {
    RefuseIf(!root_["quantization_config"].is_null(),
             "a checkpoint that is already quantised (quantization_config)");
    const absl::string_view activation = json_["hidden_act"].String();
    RefuseIf(
        !activation.empty() && activation != "silu" && activation != "swish",
        "the hidden_act " + Quoted(activation));
    for (const char* key : {"use_sliding_window", "mlp_bias"}) {
      RefuseIf(json_[key].Bool() == true, key);
    }
    RefuseIf(json_["attention_bias"].Bool() == true &&
                 !config_.family.attention_biases,
             "attention_bias");
  }

  void ReadSizes() {
    CheckpointConfig& c = config_;
    c.layers = Size("num_hidden_layers", {}, 4096);
    c.width = Size("hidden_size");
    c.vocabulary = Size("vocab_size");
    c.context = Size("max_position_embeddings", 2048, INT32_MAX);
    c.heads = Size("num_attention_heads");
    c.kv_heads = Size("num_key_value_heads", c.heads);
    Require(c.heads % c.kv_heads == 0,
            "num_attention_heads must be a multiple of num_key_value_heads");
    const int usual = c.family.default_head_size;
    c.head_size = Size("head_dim", usual > 0 ? usual : c.width / c.heads);
    c.ffn_width =
        Size(c.family.experts ? "moe_intermediate_size" : "intermediate_size");
    c.norm_epsilon = Positive(json_, "rms_norm_eps", 1e-6);
    c.may_tie_embeddings = root_["tie_word_embeddings"].Bool() == true ||
                           json_["tie_word_embeddings"].Bool() != false;
    c.has_drafter = json_["mtp_num_hidden_layers"].Int() > 0;
    c.has_encoder = root_["vision_config"].is_object();
  }

  // Transformers 5 gathers in rope_parameters what was once spread out.
  void ReadRope() {
    const Json group = json_["rope_scaling"].Or(json_["rope_parameters"]);
    const auto setting = [&](absl::string_view key, double fallback) {
      return Positive(group, key, Positive(json_, key, fallback));
    };
    RopeConfig& rope = config_.rope;
    rope.base = setting("rope_theta", 1e4);
    const double share =
        config_.family.hybrid ? setting("partial_rotary_factor", 0.25) : 1;
    rope.dimensions = static_cast<int64_t>(
        static_cast<double>(config_.head_size) * std::min(share, 1.0));
    Require(rope.dimensions > 0 && rope.dimensions % 2 == 0,
            "the rotated part of head_dim must be even");
    if (config_.family.hybrid) ReadSections(group["mrope_section"]);

    const absl::string_view type =
        group["rope_type"].Or(group["type"]).String();
    if (type == "llama3" && config_.family.adjacent_rope_pairs) {
      ReadLlama3Divisors(group, setting("original_max_position_embeddings",
                                        static_cast<double>(config_.context)));
    } else if (type == "linear") {
      rope.factor = Positive(group, "factor", 1);
    } else if (type == "yarn") {
      ReadYarn(group, setting("original_max_position_embeddings",
                              static_cast<double>(config_.context)));
    } else {
      RefuseIf(!type.empty() && type != "default",
               "the rope_type " + Quoted(type));
    }
  }

  // Only with the usual settings, which are all that llama.cpp applies.
  void ReadYarn(const Json& group, double original_context) {
    for (const char* key : {"attention_factor", "mscale", "mscale_all_dim"}) {
      RefuseIf(!group[key].is_null(), absl::StrCat("YaRN's ", key));
    }
    RefuseIf(Positive(group, "beta_fast", 32) != 32 ||
                 Positive(group, "beta_slow", 1) != 1 ||
                 group["truncate"].Bool() == false,
             "YaRN with its own beta_fast, beta_slow or truncate");
    RopeConfig& rope = config_.rope;
    rope.yarn_context = static_cast<int64_t>(
        std::clamp<double>(original_context, 1, INT32_MAX));
    rope.factor =
        Positive(group, "factor",
                 static_cast<double>(config_.context) / original_context);
  }

  void ReadSections(const Json& list) {
    std::vector<int32_t>& sections = config_.rope.sections;
    for (const Json& element : list.Elements()) {
      const int64_t pairs = element.Int().value_or(-1);
      Require(pairs >= 0 && pairs <= kMaxSize && sections.size() < 4,
              "mrope_section must be up to four whole numbers");
      sections.push_back(static_cast<int32_t>(pairs));
    }
    if (sections.empty()) sections = {11, 11, 10};
    sections.resize(4);
  }

  // Pairs that turn fewer than `low` times in the original context are slowed
  // by the whole factor, those that turn over `high` times not at all, and the
  // ones between get a blend of both speeds.
  void ReadLlama3Divisors(const Json& group, double original_context) {
    const double factor = Positive(group, "factor", 8);
    const double low = Positive(group, "low_freq_factor", 1);
    const double high = Positive(group, "high_freq_factor", 4);
    RopeConfig& rope = config_.rope;
    for (int64_t i = 0; i < rope.dimensions; i += 2) {
      const double speed =
          std::pow(rope.base, -static_cast<double>(i) /
                                  static_cast<double>(rope.dimensions));
      const double turns = original_context * speed / (2 * std::numbers::pi);
      const double kept = turns <= low    ? 0
                          : turns >= high ? 1
                                          : (turns - low) / (high - low);
      rope.divisors.push_back(
          static_cast<float>(1 / (kept + (1 - kept) / factor)));
    }
  }

  void ReadExperts() {
    CheckpointConfig& c = config_;
    c.experts = Size("num_experts", json_["num_local_experts"].Int(), 1 << 16);
    c.experts_used = Size("num_experts_per_tok", {}, c.experts);
    if (c.family.hybrid) {
      c.shared_expert_width = Size("shared_expert_intermediate_size");
      return;
    }
    RefuseIf(json_["norm_topk_prob"].Bool() != true,
             "routing with norm_topk_prob off");
    RefuseIf(Size("decoder_sparse_step", 1) != 1 ||
                 !json_["mlp_only_layers"].Elements().empty(),
             "a mix of dense and expert layers");
  }

  void ReadDeltaNet() {
    DeltaNetConfig& net = config_.delta_net;
    net.key_heads = Size("linear_num_key_heads");
    net.value_heads = Size("linear_num_value_heads");
    Require(
        net.value_heads % net.key_heads == 0,
        "linear_num_value_heads must be a multiple of linear_num_key_heads");
    net.head_size = Size("linear_key_head_dim");
    RefuseIf(Size("linear_value_head_dim") != net.head_size,
             "a linear_value_head_dim unlike linear_key_head_dim");
    net.conv_kernel = Size("linear_conv_kernel_dim", 4);

    const std::vector<Json> types = json_["layer_types"].Elements();
    if (types.empty()) {
      net.attention_interval = Size("full_attention_interval", 4);
      return;
    }
    Require(std::ssize(types) == config_.layers,
            "layer_types must have an entry for each layer");
    net.attention_interval =
        1 + (std::ranges::find(types, "full_attention", &Json::String) -
             types.begin());
    for (int64_t i = 0; i < std::ssize(types); ++i) {
      const bool full = (i + 1) % net.attention_interval == 0;
      RefuseIf(
          types[i].String() != (full ? "full_attention" : "linear_attention"),
          "an irregular order of layer_types");
    }
  }

  const Json root_;
  const Json json_;
  CheckpointConfig config_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<CheckpointConfig> ReadConfig(const std::string& directory) {
  const std::string path = directory + "/config.json";
  ASSIGN_OR_RETURN(const Json json, Json::ReadOptional(path));
  if (json.is_null()) {
    return absl::NotFoundError(
        path +
        " is missing. Name a folder that holds a Hugging Face checkpoint.");
  }
  const absl::StatusOr<Family> family = FamilyOf(json);
  RETURN_IF_ERROR(WithContext(family.status(), path));
  absl::StatusOr<CheckpointConfig> config = ConfigReader(json, *family).Read();
  RETURN_IF_ERROR(WithContext(config.status(), path));
  return config;
}

void WriteConfig(const CheckpointConfig& config, bool with_drafter,
                 GgufWriter& writer) {
  const Family& family = config.family;
  const auto key = [&](absl::string_view name) {
    return absl::StrCat(family.architecture, ".", name);
  };
  const auto size = [&](absl::string_view name, int64_t value) {
    writer.SetUint32(key(name), static_cast<uint32_t>(value));
  };
  const auto number = [&](absl::string_view name, double value) {
    writer.SetFloat(key(name), static_cast<float>(value));
  };
  writer.SetString("general.architecture", family.architecture);
  size("block_count", config.layers + (with_drafter ? 1 : 0));
  if (with_drafter) size("nextn_predict_layers", 1);
  size("context_length", config.context);
  size("embedding_length", config.width);
  size("attention.head_count", config.heads);
  size("attention.head_count_kv", config.kv_heads);
  size("attention.key_length", config.head_size);
  size("attention.value_length", config.head_size);
  number("attention.layer_norm_rms_epsilon", config.norm_epsilon);

  const RopeConfig& rope = config.rope;
  size("rope.dimension_count", rope.dimensions);
  number("rope.freq_base", rope.base);
  if (rope.factor != 1) {
    const bool yarn = rope.yarn_context > 0;
    writer.SetString(key("rope.scaling.type"), yarn ? "yarn" : "linear");
    number("rope.scaling.factor", rope.factor);
    if (yarn) size("rope.scaling.original_context_length", rope.yarn_context);
  }

  if (family.experts) {
    size("expert_count", config.experts);
    size("expert_used_count", config.experts_used);
    size("expert_feed_forward_length", config.ffn_width);
  } else {
    size("feed_forward_length", config.ffn_width);
  }
  if (config.shared_expert_width > 0) {
    size("expert_shared_feed_forward_length", config.shared_expert_width);
  }
  if (family.hybrid) {
    const DeltaNetConfig& net = config.delta_net;
    writer.SetInt32s(key("rope.dimension_sections"), rope.sections);
    size("full_attention_interval", net.attention_interval);
    size("ssm.conv_kernel", net.conv_kernel);
    size("ssm.state_size", net.head_size);
    size("ssm.group_count", net.key_heads);
    size("ssm.time_step_rank", net.value_heads);
    size("ssm.inner_size", net.value_heads * net.head_size);
  }
}

}  // namespace motley::hub
