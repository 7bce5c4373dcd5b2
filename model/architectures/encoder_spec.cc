#include "model/architectures/encoder_spec.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "model/architectures/spec_reader.h"
#include "model/gguf/printable.h"

namespace motley {
namespace {

constexpr int kColours = EncoderSpec::kColours;
constexpr char kProjector[] = "qwen3vl_merger";
constexpr char kOllamaFrames[] = "v.patch_embed.weight";

struct PerceptronNames {
  const char* norm;
  const char* up;
  const char* down;
};

struct Layout {
  const char* patches;
  const char* positions;
  const char* attention_norm;
  PerceptronNames feed_forward;
  PerceptronNames merger;
};

constexpr Layout kMmproj = {"v.patch_embd",
                            "v.position_embd.weight",
                            "ln1",
                            {"ln2", "ffn_up", "ffn_down"},
                            {"v.post_ln", "mm.0", "mm.2"}};
constexpr Layout kOllama = {
    "v.patch_embed",
    "v.pos_embed.weight",
    "norm1",
    {"norm2", "mlp.linear_fc1", "mlp.linear_fc2"},
    {"v.merger.norm", "v.merger.linear_fc1", "v.merger.linear_fc2"}};

// Ollama leaves out keys whose values all of Qwen's encoders share, so those
// are the fallbacks. Other sizes come from the tensors' shapes.
class EncoderReader {
 public:
  EncoderReader(const GgufFile& file, absl::string_view architecture,
                const Layout& layout)
      : file_(file),
        architecture_(architecture),
        layout_(layout),
        reader_(file, architecture),
        width_(reader_.Size("vision.embedding_length")) {}

  absl::StatusOr<EncoderSpec> Read() {
    RefuseVariants();
    EncoderSpec spec = {
        .patch_side = reader_.Size("vision.patch_size", 16, 32),
        .cell_side = reader_.Size("vision.spatial_merge_size", 2, 4),
        .head_size = HeadSize(),
        .norm_epsilon =
            reader_.Positive("vision.attention.layer_norm_epsilon", 1e-6F),
        .mean = Colours("vision.image_mean"),
        .deviation = Colours("vision.image_std")};
    reader_.Require(std::ranges::min(spec.deviation) > 0,
                    "vision.image_std is not positive");

    spec.frames = Frames(spec.patch_side);
    spec.patch_bias =
        reader_.Tensor(absl::StrCat(layout_.patches, ".bias"), {width_});
    spec.grid_side = static_cast<int>(std::sqrt(RowsOf(layout_.positions)));
    spec.positions = reader_.Tensor(
        layout_.positions, {width_, int64_t{spec.grid_side} * spec.grid_side});

    const int blocks = reader_.Size("vision.block_count", {}, 256);
    for (int block = 0; block < blocks; ++block) {
      spec.blocks.push_back(Block(absl::StrCat("v.blk.", block, ".")));
    }
    spec.merger =
        Perceptron("", layout_.merger, spec.cell_patches() * width_,
                   RowsOf(absl::StrCat(layout_.merger.down, ".weight")));
    reader_.RefuseUnreadTensors({"token_embd.", "blk.", "output", "mtp."});
    RETURN_IF_ERROR(reader_.status());
    return spec;
  }

 private:
  void RefuseVariants() {
    const auto listed = [&](absl::string_view key) {
      return reader_.HasKey(key) ? reader_.Ints(key) : std::vector<int64_t>();
    };
    if (!listed("vision.deepstack_visual_indexes").empty() ||
        std::ranges::count(listed("vision.is_deepstack_layers"), 1) > 0) {
      reader_.Refuse("deepstack layers");
    }
    if (reader_.Int("use_silu", 0) != 0) reader_.Refuse("SiLU");
  }

  int HeadSize() {
    const int heads = reader_.Size("vision.attention.head_count", 16);
    // Each head has as many pairs that turn by row as by column.
    reader_.Require(
        width_ % (4 * heads) == 0 && width_ / heads <= kMaxHeadSize,
        absl::StrFormat("a width of %d does not make %d heads", width_, heads));
    return width_ / heads;
  }

  std::array<float, kColours> Colours(absl::string_view key) {
    std::array<float, kColours> colours = {0.5F, 0.5F, 0.5F};
    if (!reader_.HasKey(key)) return colours;
    const auto values =
        file_.metadata().Floats(absl::StrCat(architecture_, ".", key));
    const bool sound = values.ok() && values->size() == kColours &&
                       std::ranges::all_of(*values, [](double value) {
                         return std::abs(value) <= 255;
                       });
    reader_.Require(sound, absl::StrCat(key, " is not three colours"));
    if (sound) std::ranges::copy(*values, colours.begin());
    return colours;
  }

  std::array<WeightSource, 2> Frames(int side) {
    const auto read = [&](absl::string_view name, int third, int fourth) {
      WeightSource source = reader_.Tensor(name, {side, side, third, fourth});
      source.matrices = 1;
      source.cols = side * side;
      source.stored_rows = third * fourth;
      source.row_ranges = {{0, source.stored_rows}};
      return source;
    };
    if (&layout_ == &kMmproj) {
      return {read("v.patch_embd.weight", kColours, width_),
              read("v.patch_embd.weight.1", kColours, width_)};
    }
    const WeightSource both = read(kOllamaFrames, 2, kColours * width_);
    return {RunsOfRows(both, 0, 1, 2), RunsOfRows(both, 1, 1, 2)};
  }

  EncoderBlockSpec Block(const std::string& at) {
    EncoderBlockSpec block = {
        .attention_norm = Norm(at + layout_.attention_norm),
        .output = Linear(at + "attn_out", width_, width_),
        .feed_forward = Perceptron(at, layout_.feed_forward, width_, width_)};
    if (file_.FindTensor(at + "attn_q.weight") != nullptr) {
      block.query = Linear(at + "attn_q", width_, width_);
      block.key = Linear(at + "attn_k", width_, width_);
      block.value = Linear(at + "attn_v", width_, width_);
      return block;
    }
    const AffineSpec all = Linear(at + "attn_qkv", width_, 3 * width_);
    for (int first = 0;
         AffineSpec* part : {&block.query, &block.key, &block.value}) {
      *part = all;
      part->weight.row_ranges = {{first, first + width_}};
      part->bias.columns = {all.bias.cols, part->weight.row_ranges};
      part->bias.cols = width_;
      first += width_;
    }
    return block;
  }

  PerceptronSpec Perceptron(const std::string& at, const PerceptronNames& names,
                            int inputs, int outputs) {
    const int hidden = RowsOf(at + names.up + ".weight");
    return {Norm(at + names.norm), Linear(at + names.up, inputs, hidden),
            Linear(at + names.down, hidden, outputs)};
  }

  AffineSpec Norm(const std::string& name) {
    return {reader_.Tensor(name + ".weight", {width_}),
            reader_.Tensor(name + ".bias", {width_})};
  }

  AffineSpec Linear(const std::string& name, int inputs, int outputs) {
    return {reader_.Tensor(name + ".weight", {inputs, outputs}),
            reader_.Tensor(name + ".bias", {outputs})};
  }

  // If the tensor is missing or absurd, reading it will say so.
  int RowsOf(absl::string_view name) const {
    const GgufTensor* tensor = file_.FindTensor(name);
    if (tensor == nullptr || tensor->shape.size() < 2) return 1;
    return static_cast<int>(std::clamp<int64_t>(tensor->shape[1], 1, 1 << 16));
  }

  const GgufFile& file_;
  const absl::string_view architecture_;
  const Layout& layout_;
  SpecReader reader_;
  const int width_;
};

absl::StatusOr<EncoderSpec> Read(const GgufFile& file) {
  const Metadata& metadata = file.metadata();
  ASSIGN_OR_RETURN(const absl::string_view architecture,
                   metadata.String("general.architecture"));
  if (HoldsEncoder(file)) {
    return EncoderReader(file, architecture, kOllama).Read();
  }
  if (architecture != "clip") {
    return absl::InvalidArgumentError(absl::StrFormat(
        "this is a %s model, not an image encoder. Such a file usually has "
        "\"mmproj\" in its name.",
        Printable(architecture)));
  }
  // A file that also has an encoder for sound names each one's projector.
  ASSIGN_OR_RETURN(absl::string_view projector,
                   metadata.String("clip.vision.projector_type", "none"));
  ASSIGN_OR_RETURN(projector,
                   metadata.String("clip.projector_type", projector));
  if (projector != kProjector) {
    return absl::UnimplementedError(absl::StrFormat(
        "unsupported projector \"%s\". Use an encoder of the kind %s.",
        Printable(projector), kProjector));
  }
  return EncoderReader(file, architecture, kMmproj).Read();
}

}  // namespace

bool HoldsEncoder(const GgufFile& file) {
  return file.FindTensor(kOllamaFrames) != nullptr;
}

absl::StatusOr<EncoderSpec> ReadEncoderSpec(const GgufFile& file) {
  absl::StatusOr<EncoderSpec> encoder = Read(file);
  RETURN_IF_ERROR(WithContext(encoder.status(), file.path()));
  return encoder;
}

}  // namespace motley
