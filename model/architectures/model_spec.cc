#include "model/architectures/model_spec.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "model/architectures/architectures.h"
#include "model/gguf/printable.h"

namespace motley {
namespace {

struct Architecture {
  const char* name;
  BlockSpec (*read_block)(SpecReader& reader);
};

constexpr Architecture kArchitectures[] = {
    {"llama", ReadLlamaBlock},   {"qwen2", ReadQwen2Block},
    {"qwen3", ReadQwen3Block},   {"qwen3moe", ReadQwen3MoeBlock},
    {"qwen35", ReadQwen35Block}, {"qwen35moe", ReadQwen35MoeBlock},
};

absl::StatusOr<Architecture> FindArchitecture(const GgufFile& file) {
  if (file.tensors().empty()) {
    return absl::InvalidArgumentError(
        "the file holds no weights. A vocabulary alone serves only `motley "
        "tokenize`.");
  }
  ASSIGN_OR_RETURN(const absl::string_view name,
                   file.metadata().String("general.architecture"));
  for (const Architecture& architecture : kArchitectures) {
    if (name == architecture.name) return architecture;
  }
  if (name == "clip") {
    return absl::InvalidArgumentError(
        "this is an image encoder. Name the language model that it belongs "
        "to.");
  }
  return absl::UnimplementedError(absl::StrFormat(
      "unsupported architecture \"%s\". Use a model of one of these: %s.",
      Printable(name),
      absl::StrJoin(kArchitectures, ", ", [](std::string* out, const auto& a) {
        out->append(a.name);
      })));
}

float ReadRotaryDivisor(SpecReader& reader) {
  const absl::string_view type = reader.String("rope.scaling.type", "linear");
  if (type != "linear" && type != "none") {
    reader.Refuse(absl::StrCat("RoPE scaling of the type ", Printable(type)));
  }
  if (reader.Float("rope.scaling.attn_factor", 1) != 1) {
    reader.Refuse("rope.scaling.attn_factor");
  }
  // The second key is the older one. A factor of 0 means none.
  const float factor =
      reader.Float("rope.scaling.factor", reader.Float("rope.scale_linear", 0));
  reader.Require(factor >= 0, "the RoPE scaling factor is not positive");
  return type == "linear" && factor > 0 ? factor : 1;
}

std::vector<RotaryPair> ReadRotary(SpecReader& reader) {
  const int dimensions = reader.Size("rope.dimension_count", reader.head_size(),
                                     reader.head_size());
  reader.Require(dimensions % 2 == 0, "rope.dimension_count is odd");
  const int count = dimensions / 2;

  // Long-context models slow all pairs down alike, or each by its own divisor.
  std::vector<float> divisors(count, ReadRotaryDivisor(reader));
  const WeightSource own = reader.OptionalTensor("rope_freqs.weight", {count});
  if (!own.empty()) Dequantize(own.type, own.data, divisors);

  // Pairs take the three axes in turn, until height and width have had their
  // sections.
  std::vector<int64_t> sections;
  if (reader.HasKey("rope.dimension_sections")) {
    sections = reader.Ints("rope.dimension_sections");
  }
  sections.resize(3);

  const double base = reader.Positive("rope.freq_base", 1e4F);
  std::vector<RotaryPair> pairs(count);
  for (int j = 0; j < count; ++j) {
    pairs[j] = {.frequency = static_cast<float>(
                    std::pow(base, -2.0 * j / dimensions) / divisors[j]),
                .axis = j / 3 < sections[j % 3] ? j % 3 : 0};
  }
  return pairs;
}

absl::StatusOr<ModelSpec> Read(const GgufFile& file) {
  ASSIGN_OR_RETURN(const Architecture architecture, FindArchitecture(file));
  SpecReader reader(file, architecture.name);
  const StoredValue* tokens = file.metadata().Find("tokenizer.ggml.tokens");
  reader.Require(tokens != nullptr, "the vocabulary is missing");
  const auto vocabulary = static_cast<int64_t>(tokens ? tokens->count : 1);

  ModelSpec model = {
      .architecture = architecture.name,
      .trained_context = reader.Size("context_length", {}, INT_MAX),
      .norm_epsilon = reader.Positive("attention.layer_norm_rms_epsilon"),
      .rotary = ReadRotary(reader),
      .embedding =
          reader.Tensor("token_embd.weight", {reader.width(), vocabulary}),
      .head_norm = reader.Tensor("output_norm.weight", {reader.width()}),
      .head =
          reader.OptionalTensor("output.weight", {reader.width(), vocabulary})};
  if (model.head.empty()) model.head = model.embedding;

  // Blocks for drafting come last, and are not part of the trunk.
  const int blocks = reader.Size("block_count", {}, 1024);
  const int64_t drafting = reader.Int("nextn_predict_layers", 0);
  reader.Require(drafting >= 0 && drafting < blocks,
                 "nextn_predict_layers leaves no layer");
  for (int layer = 0; reader.status().ok() && layer < blocks - drafting;
       ++layer) {
    reader.EnterBlock(layer);
    model.blocks.push_back(architecture.read_block(reader));
  }
  // Some files also hold an image encoder, or name the drafting block apart.
  std::vector<std::string> other_parts = {"v.", "mm.", "mtp."};
  for (int layer = model.layers(); layer < blocks; ++layer) {
    other_parts.push_back(absl::StrCat("blk.", layer, "."));
  }
  reader.RefuseUnreadTensors(other_parts);
  RETURN_IF_ERROR(reader.status());
  return model;
}

}  // namespace

absl::StatusOr<ModelSpec> ReadModelSpec(const GgufFile& file) {
  absl::StatusOr<ModelSpec> model = Read(file);
  RETURN_IF_ERROR(WithContext(model.status(), file.path()));
  return model;
}

}  // namespace motley
