#include "model/architectures/model_spec.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "model/architectures/architectures.h"
#include "model/architectures/rotary.h"
#include "model/gguf/printable.h"

namespace motley {
namespace {

struct Architecture {
  const char* name;
  BlockSpec (*read_block)(SpecReader& reader);
};

constexpr Architecture kArchitectures[] = {
    {"llama", ReadLlamaBlock},         {"qwen2", ReadQwen2Block},
    {"qwen3", ReadQwen3Block},         {"qwen3moe", ReadQwen3MoeBlock},
    {"qwen35", ReadQwen35Block},       {"qwen35moe", ReadQwen35MoeBlock},
    {"qwen3next", ReadQwen3NextBlock},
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

absl::StatusOr<ModelSpec> Read(const GgufFile& file,
                               const RotaryOptions& options) {
  ASSIGN_OR_RETURN(const Architecture architecture, FindArchitecture(file));
  SpecReader reader(file, architecture.name);
  const StoredValue* tokens = file.metadata().Find("tokenizer.ggml.tokens");
  reader.Require(tokens != nullptr, "the vocabulary is missing");
  const auto vocabulary = static_cast<int64_t>(tokens ? tokens->count : 1);

  Rotary rotary = ReadRotary(reader, options);
  ModelSpec model = {
      .architecture = architecture.name,
      .trained_context = rotary.context,
      .norm_epsilon = reader.Positive("attention.layer_norm_rms_epsilon"),
      .rotary = std::move(rotary.pairs),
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

int ModelSpec::experts() const {
  for (const BlockSpec& block : blocks) {
    const auto* moe = std::get_if<MoeSpec>(&block.feed_forward);
    if (moe != nullptr && !moe->router.empty()) return moe->router.rows();
  }
  return 0;
}

void ModelSpec::SetCacheTypes(CacheTypes types) {
  const auto set = [&](BlockSpec& block) {
    auto* attention = std::get_if<AttentionSpec>(&block.mixer);
    if (attention != nullptr) attention->cache = types;
  };
  for (BlockSpec& block : blocks) set(block);
  if (drafter) set(drafter->block);
}

absl::StatusOr<ModelSpec> ReadModelSpec(const GgufFile& file,
                                        const RotaryOptions& rotary) {
  absl::StatusOr<ModelSpec> model = Read(file, rotary);
  RETURN_IF_ERROR(WithContext(model.status(), file.path()));
  return model;
}

absl::StatusOr<DrafterSpec> ReadDrafter(const GgufFile& file,
                                        const ModelSpec& model) {
  ASSIGN_OR_RETURN(const Architecture architecture, FindArchitecture(file));
  SpecReader reader(file, architecture.name);
  const int width = model.width();
  const bool ollama = file.FindTensor("mtp.fc.weight") != nullptr;
  if (!ollama && reader.Int("nextn_predict_layers", 0) == 0) {
    return absl::NotFoundError("the file has no multi-token-prediction block");
  }
  const std::string own = absl::StrCat("blk.", model.layers(), ".");

  // Ollama leaves these tensors as the checkpoint has them, whose norms apply
  // one more than they store.
  const float norm_offset = ollama ? 1 : 0;
  reader.EnterDrafter(ollama ? "mtp." : own + "nextn.", norm_offset);
  const auto norm = [&](const char* name, const char* ollamas) {
    return reader.Tensor(absl::StrCat(ollama ? ollamas : name, ".weight"),
                         {width});
  };
  DrafterSpec drafter = {
      .embedding_norm = norm("enorm", "pre_fc_norm_embedding"),
      .hidden_norm = norm("hnorm", "pre_fc_norm_hidden"),
      .projection = reader.Tensor(ollama ? "fc.weight" : "eh_proj.weight",
                                  {int64_t{2} * width, width}),
      .head_norm = norm("shared_head_norm", "norm")};
  reader.EnterDrafter(ollama ? "mtp.layers.0." : own, norm_offset);
  drafter.block = architecture.read_block(reader);
  RETURN_IF_ERROR(reader.status());
  return drafter;
}

}  // namespace motley
