#include "coordinator/api/model_card.h"

#include <functional>
#include <map>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "coordinator/api/models.h"
#include "model/architectures/encoder_search.h"
#include "model/gguf/gguf_file.h"

namespace motley {
namespace {

// The values of general.file_type that name a mixture of types.
constexpr std::pair<int, const char*> kMixtures[] = {
    {10, "Q2_K"},   {11, "Q3_K_S"}, {12, "Q3_K_M"},
    {13, "Q3_K_L"}, {14, "Q4_K_S"}, {15, "Q4_K_M"},
    {16, "Q5_K_S"}, {17, "Q5_K_M"}, {18, "Q6_K"}};

// What `model_info` has, by prefix. No prefix stands for the architecture.
constexpr std::pair<absl::string_view, absl::string_view> kInfoKeys[] = {
    {"general",
     "architecture name basename finetune size_label type license file_type "
     "quantization_version"},
    {"",
     "context_length embedding_length block_count feed_forward_length "
     "vocab_size pooling_type expert_count expert_used_count "
     "expert_feed_forward_length full_attention_interval attention.head_count "
     "attention.head_count_kv attention.key_length attention.value_length "
     "attention.layer_norm_rms_epsilon rope.dimension_count rope.freq_base"},
    {"tokenizer.ggml",
     "model pre bos_token_id eos_token_id padding_token_id add_bos_token"}};

// Without its tensors, if they are of a type that motley does not know.
absl::StatusOr<GgufFile> OpenLeniently(const std::string& path) {
  absl::StatusOr<GgufFile> file = GgufFile::Open(path);
  if (file.ok()) return file;
  return GgufFile::Open(path, GgufReading::kMetadata);
}

std::string FamilyOf(const GgufFile& file) {
  return std::string(
      file.metadata().String("general.architecture").value_or(""));
}

int64_t ParametersOf(const GgufFile& file) {
  int64_t count = 0;
  for (const GgufTensor& tensor : file.tensors()) {
    count += std::reduce(tensor.shape.begin(), tensor.shape.end(), int64_t{1},
                         std::multiplies());
  }
  return count;
}

std::string FormatParameters(double count) {
  if (count >= 1e9) return absl::StrFormat("%.1fB", count / 1e9);
  if (count >= 1e6) return absl::StrFormat("%.2fM", count / 1e6);
  return absl::StrFormat("%.0fK", count / 1e3);
}

// The file's label, or else the type that most of its bytes have.
std::string QuantOf(const GgufFile& file) {
  const int64_t label = file.metadata().Int("general.file_type").value_or(-1);
  for (const auto& [number, name] : kMixtures) {
    if (number == label) return name;
  }
  std::map<TensorType, size_t> bytes;
  size_t most = 0;
  std::string name = "unknown";
  for (const GgufTensor& tensor : file.tensors()) {
    const size_t sum = bytes[tensor.type] += tensor.data.size();
    if (sum <= most) continue;
    most = sum;
    name = absl::AsciiStrToUpper(std::string(InfoOf(tensor.type).name));
  }
  return name;
}

Json DetailsOf(const absl::StatusOr<GgufFile>& file) {
  const std::string family = file.ok() ? FamilyOf(*file) : "";
  return {{"parent_model", ""},
          {"format", "gguf"},
          {"family", family},
          {"families", Json::array({family})},
          {"parameter_size",
           file.ok() ? FormatParameters(ParametersOf(*file)) : ""},
          {"quantization_level", file.ok() ? QuantOf(*file) : ""}};
}

// Null for what is absent or an array.
Json ValueOf(const Metadata& metadata, const std::string& key) {
  if (const auto text = metadata.String(key); text.ok()) {
    return std::string(*text);
  }
  if (const auto number = metadata.Int(key); number.ok()) {
    return metadata.Find(key)->type == ValueType::kBool ? Json(*number != 0)
                                                        : Json(*number);
  }
  const absl::StatusOr<double> number = metadata.Float(key);
  return number.ok() ? Json(*number) : Json();
}

Json ModelInfoOf(const GgufFile& file) {
  const std::string family = FamilyOf(file);
  Json info = {{"general.parameter_count", ParametersOf(file)}};
  for (const auto& [prefix, names] : kInfoKeys) {
    for (const absl::string_view name : absl::StrSplit(names, ' ')) {
      const std::string key =
          absl::StrCat(prefix.empty() ? family : prefix, ".", name);
      Json value = ValueOf(file.metadata(), key);
      if (!value.is_null()) info[key] = std::move(value);
    }
  }
  return info;
}

struct Abilities {
  std::string chat_template;
  bool tools = false;
  bool thinking = false;
  bool vision = false;
};

Abilities AbilitiesOf(const Service& service) {
  return {std::string(service.template_source()), service.can_call_tools(),
          service.can_think(), service.engine().info().images.ok()};
}

// What the model would have once it is loaded.
Abilities AbilitiesOf(const CatalogEntry& entry, const GgufFile& file) {
  const std::string source(
      file.metadata().String("tokenizer.chat_template").value_or(""));
  // That family's usual format has both.
  const bool both =
      source.empty() && absl::StartsWith(FamilyOf(file), "qwen35");
  Abilities abilities = {source, both || absl::StrContains(source, "tool_call"),
                         both || absl::StrContains(source, "<think>")};
  if (const absl::StatusOr<ModelSpec> model = ReadModelSpec(file); model.ok()) {
    const std::string named = entry.ollama ? entry.ollama->projector : "";
    abilities.vision =
        (named.empty() ? FindEncoder(file, *model) : OpenEncoder(named, *model))
            .ok();
  }
  return abilities;
}

Json CapabilitiesOf(const GgufFile& file, const Abilities& abilities) {
  const Metadata& metadata = file.metadata();
  if (metadata.Int(FamilyOf(file) + ".pooling_type").value_or(0) > 0) {
    return Json::array({"embedding"});
  }
  const StoredValue* tokens = metadata.Find("tokenizer.ggml.tokens");
  const bool fills_in =
      metadata.Has("tokenizer.ggml.fim_pre_token_id") ||
      (tokens != nullptr && absl::StrContains(tokens->bytes, "<|fim_prefix|>"));
  Json list = Json::array({"completion"});
  if (abilities.vision) list.push_back("vision");
  if (abilities.tools) list.push_back("tools");
  if (abilities.thinking) list.push_back("thinking");
  if (fills_in) list.push_back("insert");
  return list;
}

// Empty if there is no such file.
std::string TextOfFile(const std::string& path) {
  const absl::StatusOr<MappedMemory> file = MappedMemory::OfFile(path);
  return file.ok() ? std::string(file->text()) : "";
}

// A line of a name and a value for each, and for each of a list's.
std::string ParameterLines(const std::string& params, const char* prefix) {
  const Json object = ParseJsonObject(params, "").value_or(Json::object());
  std::string lines;
  for (auto each = object.begin(); each != object.end(); ++each) {
    for (const Json& value : each->is_array() ? *each : Json::array({*each})) {
      absl::StrAppend(&lines, prefix, each.key(), " ", DumpJson(value), "\n");
    }
  }
  return lines;
}

}  // namespace

Json BriefModelCard(const CatalogEntry& entry) {
  return {{"name", WithTag(entry.name)},
          {"model", WithTag(entry.name)},
          {"modified_at", TimeStamp(entry.modified)},
          {"size", entry.bytes},
          {"digest", entry.digest},
          {"details", DetailsOf(OpenLeniently(entry.path))}};
}

absl::StatusOr<Json> FullModelCard(const CatalogEntry& entry,
                                   const Service* service) {
  const absl::StatusOr<GgufFile> file = OpenLeniently(entry.path);
  RETURN_IF_ERROR(file.status());
  const Abilities abilities =
      service != nullptr ? AbilitiesOf(*service) : AbilitiesOf(entry, *file);
  Json card = {{"template", abilities.chat_template},
               {"details", DetailsOf(file)},
               {"model_info", ModelInfoOf(*file)},
               {"capabilities", CapabilitiesOf(*file, abilities)},
               {"modified_at", TimeStamp(entry.modified)}};
  std::string modelfile = absl::StrCat("FROM ", WithTag(entry.name), "\n");
  if (entry.ollama) {
    const std::string params = TextOfFile(entry.ollama->params);
    card["parameters"] = ParameterLines(params, "");
    modelfile += ParameterLines(params, "PARAMETER ");
    if (const std::string system = TextOfFile(entry.ollama->system);
        !system.empty()) {
      card["system"] = system;
      absl::StrAppend(&modelfile, R"(SYSTEM """)", system, "\"\"\"\n");
    }
  }
  card["modelfile"] = modelfile;
  return card;
}

std::string TimeStamp(absl::Time time) {
  return absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", time, absl::UTCTimeZone());
}

}  // namespace motley
