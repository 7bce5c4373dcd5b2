#include "model/hub/tensor_map.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <string>

#include "absl/strings/str_cat.h"

namespace motley::hub {
namespace {

// Reorders `total` indices whose last ones form groups of [a][b][run] into
// groups of [b][a][run]. The first `fixed` stay where they are.
std::vector<int64_t> SwapAxes(int64_t total, int64_t fixed, int64_t a,
                              int64_t b, int64_t run) {
  std::vector<int64_t> order(total);
  std::iota(order.begin(), order.end(), 0);
  for (int64_t i = 0; i < total - fixed; ++i) {
    const int64_t cell = i / run % (a * b);
    order[fixed + i] += (cell % a * b + cell / a - cell) * run;
  }
  return order;
}

class Mapper : TensorMapper {
 public:
  Mapper(const CheckpointConfig& config, const SafeTensors& tensors)
      : TensorMapper(tensors), config_(config), family_(config.family) {}

  absl::StatusOr<std::vector<MappedTensor>> MapText() && {
    std::string root = "model.";
    for (const std::string other :
         {"model.language_model.", "language_model.", ""}) {
      if (tensors_.contains(other + "embed_tokens.weight")) root = other;
    }
    from_ = root;
    MapEnds();
    for (layer_ = 0; layer_ < config_.layers && status_.ok(); ++layer_) {
      from_ = absl::StrCat(root, "layers.", layer_, ".");
      to_ = absl::StrCat("blk.", layer_, ".");
      MapLayer();
    }
    return Finish(CheckpointPart::kText,
                  absl::StrCat(family_.architecture, " model"));
  }

  absl::StatusOr<std::vector<MappedTensor>> MapDrafter() && {
    const int64_t width = config_.width;
    layer_ = config_.layers;
    from_ = RootOf(CheckpointPart::kDrafter, tensors_);
    to_ = absl::StrCat("blk.", layer_, ".");
    Linear("nextn.eh_proj", "fc", width, 2 * width).precision =
        Precision::kSensitive;
    Norm("nextn.enorm", "pre_fc_norm_embedding", width);
    Norm("nextn.hnorm", "pre_fc_norm_hidden", width);
    Norm("nextn.shared_head_norm", "norm", width);
    from_ += "layers.0.";
    MapLayer();
    return Finish(CheckpointPart::kDrafter, "one-layer block");
  }

 private:
  void MapEnds() {
    const Shape shape = {config_.vocabulary, config_.width};
    const auto embedding =
        Add("token_embd.weight", "embed_tokens.weight", shape).matrices[0];
    Norm("output_norm", "norm", config_.width);
    from_.clear();
    if (tensors_.contains("lm_head.weight") || !config_.may_tie_embeddings) {
      MappedTensor& head = Add("output.weight", "lm_head.weight", shape);
      head.precision = Precision::kSensitive;
      // Some checkpoints store a tied matrix twice.
      const MappedTensor::Matrix& own = head.matrices[0];
      if (!status_.ok() || own.type != embedding.type ||
          std::memcmp(own.data.data(), embedding.data.data(),
                      own.data.size()) != 0) {
        return;
      }
      mapped_.pop_back();
    }
    mapped_.front().precision = Precision::kSensitive;
  }

  void MapLayer() {
    Norm("attn_norm", "input_layernorm", config_.width);
    // The drafter, which follows the last layer, always has attention.
    if (layer_ == config_.layers ||
        (layer_ + 1) % config_.delta_net.attention_interval == 0) {
      MapAttention();
    } else {
      MapDeltaNet();
    }
    Norm(family_.hybrid ? "post_attention_norm" : "ffn_norm",
         "post_attention_layernorm", config_.width);
    if (family_.experts) {
      MapExperts();
    } else {
      MapSwiGlu("", "mlp.", config_.ffn_width);
    }
  }

  void MapAttention() {
    const int64_t size = config_.head_size;
    const int64_t inner = config_.heads * size;
    for (const std::string part : {"q", "k", "v"}) {
      const std::string to = "attn_" + part;
      const std::string from = absl::StrCat("self_attn.", part, "_proj");
      const int64_t rows = part == "q" ? inner * (family_.hybrid ? 2 : 1)
                                       : config_.kv_heads * size;
      MappedTensor& matrix = Linear(to, from, rows, config_.width);
      if (part == "v") {
        matrix.precision = LayerPrecision();
      } else if (family_.adjacent_rope_pairs && status_.ok()) {
        matrix.row_order = SwapAxes(rows, 0, 2, size / 2, 1);
      }
      if (family_.attention_biases) Add(to + ".bias", from + ".bias", {rows});
    }
    Linear("attn_output", "self_attn.o_proj", config_.width, inner);
    if (family_.head_norms) {
      Norm("attn_q_norm", "self_attn.q_norm", size);
      Norm("attn_k_norm", "self_attn.k_norm", size);
    }
  }

  void MapDeltaNet() {
    const DeltaNetConfig& net = config_.delta_net;
    const int64_t width = config_.width;
    const int64_t heads = net.value_heads;
    const int64_t inner = heads * net.head_size;
    const int64_t channels = 2 * net.key_heads * net.head_size + inner;

    Linear("attn_qkv", "linear_attn.in_proj_qkv", channels, width).precision =
        LayerPrecision();
    if (!status_.ok()) return;
    // A checkpoint keeps the value heads of one key head together. In GGUF,
    // value head n belongs to key head n % key_heads.
    const auto order = [&](int64_t total, int64_t run) {
      return SwapAxes(total, total - heads * run, net.key_heads,
                      heads / net.key_heads, run);
    };
    const std::vector<int64_t> of_channels = order(channels, net.head_size);
    const std::vector<int64_t> of_values = order(inner, net.head_size);
    const std::vector<int64_t> of_heads = order(heads, 1);
    mapped_.back().row_order = of_channels;

    MappedTensor& conv = Add("ssm_conv1d.weight", "linear_attn.conv1d.weight",
                             {channels, 1, net.conv_kernel});
    conv.shape = {net.conv_kernel, channels};
    conv.precision = Precision::kExact;
    conv.row_order = of_channels;

    MappedTensor& decay = Add("ssm_a", "linear_attn.A_log", {heads});
    decay.transform = [](float a) { return -std::exp(a); };
    decay.column_order = of_heads;

    Add("ssm_dt.bias", "linear_attn.dt_bias", {heads}).column_order = of_heads;
    Linear("ssm_alpha", "linear_attn.in_proj_a", heads, width).row_order =
        of_heads;
    Linear("ssm_beta", "linear_attn.in_proj_b", heads, width).row_order =
        of_heads;
    Linear("attn_gate", "linear_attn.in_proj_z", inner, width).row_order =
        of_values;
    Linear("ssm_out", "linear_attn.out_proj", width, inner).column_order =
        of_values;
    // The one norm of a hybrid that is not 1 + w.
    Add("ssm_norm.weight", "linear_attn.norm.weight", {net.head_size});
  }

  void MapSwiGlu(const std::string& suffix, const std::string& from,
                 int64_t inner) {
    Linear("ffn_gate" + suffix, from + "gate_proj", inner, config_.width);
    Linear("ffn_up" + suffix, from + "up_proj", inner, config_.width);
    Linear("ffn_down" + suffix, from + "down_proj", config_.width, inner)
        .precision = LayerPrecision();
  }

  void MapExperts() {
    const int64_t width = config_.width;
    const int64_t inner = config_.ffn_width;
    Linear("ffn_gate_inp", "mlp.gate", config_.experts, width).precision =
        Precision::kExact;
    Experts("gate", {"gate_up_proj", 0, 2}, inner, width);
    Experts("up", {"gate_up_proj", 1, 2}, inner, width);
    Experts("down", {"down_proj", 0, 1}, width, inner).precision =
        LayerPrecision();
    if (config_.shared_expert_width == 0) return;
    MapSwiGlu("_shexp", "mlp.shared_expert.", config_.shared_expert_width);
    MappedTensor& gate =
        Linear("ffn_gate_inp_shexp", "mlp.shared_expert_gate", 1, width);
    gate.shape = {width};
    gate.precision = Precision::kExact;
  }

  // A tensor that has `count` matrices for each expert, and which one is meant.
  struct Fused {
    const char* name;
    int index;
    int count;
  };

  // Experts come either fused or as a tensor each.
  MappedTensor& Experts(absl::string_view part, const Fused& fused,
                        int64_t rows, int64_t columns) {
    MappedTensor& tensor = mapped_.emplace_back(
        MappedTensor{.name = absl::StrCat(to_, "ffn_", part, "_exps.weight"),
                     .shape = {columns, rows, config_.experts}});
    std::string name = absl::StrCat("mlp.experts.", fused.name);
    if (!tensors_.contains(from_ + name)) name += ".weight";
    if (tensors_.contains(from_ + name)) {
      const auto [type, data] =
          Take(name, {config_.experts, fused.count * rows, columns});
      const int64_t bytes = BytesOf(type, rows * columns);
      for (int64_t e = 0; e < config_.experts && status_.ok(); ++e) {
        tensor.matrices.push_back(
            {type,
             data.subspan((e * fused.count + fused.index) * bytes, bytes)});
      }
      return tensor;
    }
    for (int64_t e = 0; e < config_.experts && status_.ok(); ++e) {
      tensor.matrices.push_back(
          Take(absl::StrCat("mlp.experts.", e, ".", part, "_proj.weight"),
               {rows, columns}));
    }
    return tensor;
  }

  // Q4_K_M spends more on the first and last eighth of the layers, and on every
  // third between.
  Precision LayerPrecision() const {
    const int64_t n = config_.layers;
    return layer_ < n / 8 || layer_ >= 7 * n / 8 || (layer_ - n / 8) % 3 == 2
               ? Precision::kSensitive
               : Precision::kOrdinary;
  }

  void Norm(const std::string& to, const std::string& from, int64_t size) {
    MappedTensor& norm = Add(to + ".weight", from + ".weight", {size});
    if (family_.hybrid) norm.transform = [](float w) { return 1 + w; };
  }

  const CheckpointConfig& config_;
  const Family& family_;
  int64_t layer_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<MappedTensor>> MapTensors(
    const CheckpointConfig& config, const SafeTensors& tensors) {
  return Mapper(config, tensors).MapText();
}

absl::StatusOr<std::vector<MappedTensor>> MapDrafter(
    const CheckpointConfig& config, const SafeTensors& tensors) {
  if (!config.family.hybrid) {
    return absl::UnimplementedError("only that of Qwen3.5 is supported.");
  }
  return Mapper(config, tensors).MapDrafter();
}

}  // namespace motley::hub
