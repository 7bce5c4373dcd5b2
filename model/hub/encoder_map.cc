#include "model/hub/encoder_map.h"

#include <cmath>
#include <cstdint>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "model/hub/json.h"

namespace motley::hub {
namespace {

constexpr int64_t kChannels = 3;
constexpr int64_t kFrames = 2;  // Of video, in a patch. An image is repeated.
constexpr int64_t kMerge = 2;   // Patches along the side of a token.
constexpr int64_t kMaxEncoderSize = 1 << 16;
constexpr float kNormEpsilon = 1e-6F;

struct EncoderConfig {
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t ffn_width = 0;
  int64_t patch_pixels = 0;
  int64_t positions = 0;  // In a square table.
  int64_t output_width = 0;

  int64_t grid() const { return std::llround(std::sqrt(positions)); }
};

absl::Status CheckKind(const Json& json) {
  const auto refuse = [](absl::string_view feature) {
    return absl::UnimplementedError(
        absl::StrCat("an encoder with ", feature, " is not supported."));
  };
  for (const auto& [key, usual] : {std::pair("in_channels", kChannels),
                                   std::pair("temporal_patch_size", kFrames),
                                   std::pair("spatial_merge_size", kMerge)}) {
    if (!json[key].is_null() && json[key].Int() != usual) {
      return refuse(absl::StrCat(key, " other than ", usual));
    }
  }
  const absl::string_view activation = json["hidden_act"].String();
  if (!activation.empty() && activation != "gelu_pytorch_tanh") {
    return refuse("the hidden_act " + Quoted(activation));
  }
  if (json["rope_parameters"]["rope_theta"].Number().value_or(1e4) != 1e4) {
    return refuse("a rope_theta other than 10000");
  }
  return absl::OkStatus();
}

absl::StatusOr<EncoderConfig> ReadEncoderConfig(const Json& json,
                                                int64_t text_width) {
  if (!json.is_object()) {
    return absl::InvalidArgumentError(
        "config.json has no vision_config. Restore the model's own.");
  }
  RETURN_IF_ERROR(CheckKind(json));
  EncoderConfig config = {.output_width = text_width};
  // The usual values are transformers' defaults.
  const struct {
    const char* key;
    int64_t usual;
    int64_t& value;
  } sizes[] = {{"depth", 27, config.layers},
               {"hidden_size", 1152, config.width},
               {"num_heads", 16, config.heads},
               {"intermediate_size", 4304, config.ffn_width},
               {"patch_size", 16, config.patch_pixels},
               {"num_position_embeddings", 2304, config.positions}};
  for (const auto& [key, usual, value] : sizes) {
    value = json[key].is_null() ? usual : json[key].Int().value_or(0);
    if (value < 1 || value > kMaxEncoderSize) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "vision_config's %s must be a whole number from 1 to %d. Restore the "
          "model's own config.json.",
          key, kMaxEncoderSize));
    }
  }
  if (config.width % (4 * config.heads) != 0 ||
      config.grid() * config.grid() != config.positions) {
    return absl::InvalidArgumentError(
        "vision_config's hidden_size must be a multiple of 4 times num_heads, "
        "and num_position_embeddings a square. Restore the model's own "
        "config.json.");
  }
  return config;
}

// Qwen3.5's mean and deviation are both 0.5, which serves if no file says.
absl::Status WritePixelScale(const std::string& directory, GgufWriter& writer) {
  ASSIGN_OR_RETURN(const Json processor,
                   Json::ReadOptional(directory + "/processor_config.json"));
  ASSIGN_OR_RETURN(const Json own,
                   Json::ReadOptional(directory + "/preprocessor_config.json"));
  const Json settings = processor["image_processor"].Or(own);
  for (const auto& [key, least] :
       {std::pair("image_mean", -1e6), std::pair("image_std", 1e-6)}) {
    const Json given = settings[key];
    std::vector<float> values;
    for (const Json& element :
         given.is_array() ? given.Elements() : std::vector(kChannels, given)) {
      const double value =
          given.is_null() ? 0.5 : element.Number().value_or(NAN);
      values.push_back(value >= least && value <= 1e6 ? value : NAN);
    }
    if (std::ssize(values) != kChannels ||
        std::isnan(values[0] + values[1] + values[2])) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the image processor's %s is not three usable numbers. Restore the "
          "model's own preprocessor_config.json.",
          key));
    }
    writer.SetFloats(absl::StrCat("clip.vision.", key), values);
  }
  return absl::OkStatus();
}

void WriteEncoderConfig(const EncoderConfig& config, GgufWriter& writer) {
  const auto size = [&](absl::string_view name, int64_t value) {
    writer.SetUint32(absl::StrCat("clip.vision.", name),
                     static_cast<uint32_t>(value));
  };
  writer.SetString("general.architecture", "clip");
  writer.SetString("general.type", "mmproj");
  writer.SetString("clip.projector_type", "qwen3vl_merger");
  writer.SetBool("clip.has_vision_encoder", true);
  writer.SetBool("clip.use_gelu", true);
  writer.SetFloat("clip.vision.attention.layer_norm_epsilon", kNormEpsilon);
  size("block_count", config.layers);
  size("embedding_length", config.width);
  size("attention.head_count", config.heads);
  size("feed_forward_length", config.ffn_width);
  size("patch_size", config.patch_pixels);
  size("image_size", config.grid() * config.patch_pixels);
  size("spatial_merge_size", kMerge);
  size("projection_dim", config.output_width);
}

class EncoderMapper : TensorMapper {
 public:
  EncoderMapper(const EncoderConfig& config, const SafeTensors& tensors)
      : TensorMapper(tensors), config_(config) {}

  absl::StatusOr<std::vector<MappedTensor>> Map() && {
    const std::string root = RootOf(CheckpointPart::kEncoder, tensors_);
    const int64_t width = config_.width;
    from_ = root;
    MapPatchKernels();
    Add("v.patch_embd.bias", "patch_embed.proj.bias", {width});
    Linear("v.position_embd", "pos_embed", config_.positions, width).precision =
        Precision::kExact;
    for (int64_t i = 0; i < config_.layers && status_.ok(); ++i) {
      from_ = absl::StrCat(root, "blocks.", i, ".");
      to_ = absl::StrCat("v.blk.", i, ".");
      Affine("ln1", "norm1", {width});
      Affine("attn_qkv", "attn.qkv", {3 * width, width});
      Affine("attn_out", "attn.proj", {width, width});
      Affine("ln2", "norm2", {width});
      Affine("ffn_up", "mlp.linear_fc1", {config_.ffn_width, width});
      Affine("ffn_down", "mlp.linear_fc2", {width, config_.ffn_width});
    }
    from_ = root + "merger.";
    to_.clear();
    const int64_t merged = kMerge * kMerge * width;
    Affine("v.post_ln", "norm", {width});
    Affine("mm.0", "linear_fc1", {merged, merged});
    Affine("mm.2", "linear_fc2", {config_.output_width, merged});
    return Finish(CheckpointPart::kEncoder, "encoder");
  }

 private:
  // GGUF has a tensor for each frame of the checkpoint's one convolution.
  void MapPatchKernels() {
    const int64_t side = config_.patch_pixels;
    const auto [type, data] =
        Take("patch_embed.proj.weight",
             {config_.width, kChannels, kFrames, side, side});
    if (!status_.ok()) return;
    const int64_t bytes = BytesOf(type, side * side);
    for (int64_t frame = 0; frame < kFrames; ++frame) {
      MappedTensor& kernels = mapped_.emplace_back(MappedTensor{
          .name = frame == 0 ? "v.patch_embd.weight" : "v.patch_embd.weight.1",
          .shape = {side, side, kChannels, config_.width},
          .precision = Precision::kExact});
      for (int64_t i = 0; i < config_.width * kChannels; ++i) {
        kernels.matrices.push_back(
            {type, data.subspan((i * kFrames + frame) * bytes, bytes)});
      }
    }
  }

  void Affine(const std::string& to, const std::string& from,
              const Shape& shape) {
    Add(to + ".weight", from + ".weight", shape);
    Add(to + ".bias", from + ".bias", {shape[0]});
  }

  const EncoderConfig& config_;
};

}  // namespace

absl::StatusOr<std::vector<MappedTensor>> MapEncoder(
    const std::string& directory, const CheckpointConfig& text,
    const SafeTensors& tensors, GgufWriter& writer) {
  if (!text.family.hybrid) {
    return absl::UnimplementedError("only that of Qwen3.5 is supported.");
  }
  if (RootOf(CheckpointPart::kEncoder, tensors).empty()) {
    return absl::InvalidArgumentError(
        "config.json describes one, but the checkpoint has no weights for it.");
  }
  ASSIGN_OR_RETURN(const Json json, Json::Read(directory + "/config.json"));
  ASSIGN_OR_RETURN(const EncoderConfig config,
                   ReadEncoderConfig(json["vision_config"], text.width));
  RETURN_IF_ERROR(WritePixelScale(directory, writer));
  WriteEncoderConfig(config, writer);
  return EncoderMapper(config, tensors).Map();
}

}  // namespace motley::hub
