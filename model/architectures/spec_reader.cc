#include "model/architectures/spec_reader.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "model/gguf/printable.h"

namespace motley {
namespace {

constexpr int kMaxWidth = 1 << 18;

std::vector<int64_t> WithoutTrailingOnes(std::vector<int64_t> shape) {
  while (shape.size() > 1 && shape.back() == 1) shape.pop_back();
  return shape;
}

}  // namespace

WeightSource RunsOfRows(WeightSource source, int first, int size, int period) {
  source.row_ranges.clear();
  for (int row = first; row < source.stored_rows; row += period) {
    source.row_ranges.push_back({row, row + size});
  }
  return source;
}

SpecReader::SpecReader(const GgufFile& file, absl::string_view architecture)
    : file_(file), architecture_(architecture) {}

void SpecReader::Require(bool holds, absl::string_view otherwise) {
  if (holds) return;
  status_.Update(absl::InvalidArgumentError(absl::StrCat(
      otherwise,
      ". The file is damaged or was converted wrongly; download it "
      "again, or take another publisher's.")));
}

void SpecReader::Refuse(absl::string_view feature) {
  status_.Update(absl::UnimplementedError(absl::StrFormat(
      "this %s model uses %s, which is not supported. Use a file without it.",
      architecture_, feature)));
}

void SpecReader::EnterBlock(int layer) {
  layer_ = layer;
  tensor_prefix_ = absl::StrCat("blk.", layer, ".");
}

void SpecReader::EnterDrafter(std::string prefix, float norm_offset) {
  in_drafter_ = true;
  norm_offset_ = norm_offset;
  tensor_prefix_ = std::move(prefix);
}

template <typename T>
T SpecReader::ValueOr(absl::StatusOr<T> result, T harmless) {
  Require(result.ok(), result.status().message());
  return std::move(result).value_or(std::move(harmless));
}

std::string SpecReader::Key(absl::string_view key) const {
  return absl::StrCat(architecture_, ".", key);
}

bool SpecReader::HasKey(absl::string_view key) const {
  return file_.metadata().Has(Key(key));
}

int SpecReader::Size(absl::string_view key, std::optional<int> fallback,
                     int limit) {
  return InRange(key,
                 ValueOr<int64_t>(file_.metadata().Int(Key(key), fallback), 1),
                 limit);
}

int SpecReader::InRange(absl::string_view key, int64_t size, int limit) {
  if (size >= 1 && size <= limit) return static_cast<int>(size);
  Require(false, absl::StrFormat("%s is %d, outside the range 1 to %d",
                                 Key(key), size, limit));
  return 1;
}

int64_t SpecReader::Int(absl::string_view key, int64_t fallback) {
  return ValueOr(file_.metadata().Int(Key(key), fallback), fallback);
}

std::vector<int64_t> SpecReader::Ints(absl::string_view key) {
  return ValueOr(file_.metadata().Ints(Key(key)), {});
}

std::optional<int64_t> SpecReader::OfLayer(absl::string_view key) {
  const StoredValue* value = file_.metadata().Find(Key(key));
  if (value == nullptr || !value->is_array) return std::nullopt;
  const std::vector<int64_t> entries = Ints(key);
  if (layer_ < std::ssize(entries)) return entries[layer_];
  Require(false, Key(key) + " is too short");
  return 1;
}

float SpecReader::Float(absl::string_view key, std::optional<float> fallback) {
  return static_cast<float>(
      ValueOr(file_.metadata().Float(Key(key), fallback), 1.0));
}

float SpecReader::Positive(absl::string_view key,
                           std::optional<float> fallback) {
  const float value = Float(key, fallback);
  Require(std::isfinite(value) && value > 0,
          absl::StrFormat("%s is %g, not a positive number", Key(key), value));
  return value;
}

absl::string_view SpecReader::String(absl::string_view key,
                                     absl::string_view fallback) {
  return ValueOr(file_.metadata().String(Key(key), fallback), fallback);
}

int SpecReader::width() { return Size("embedding_length", {}, kMaxWidth); }

int SpecReader::head_size() {
  const int size = Size("attention.key_length",
                        width() / Size("attention.head_count"), kMaxHeadSize);
  if (Size("attention.value_length", size) != size) {
    Refuse("keys and values of different lengths");
  }
  return size;
}

WeightSource SpecReader::Tensor(absl::string_view name,
                                std::vector<int64_t> shape) {
  WeightSource source = OptionalTensor(name, std::move(shape));
  Require(!source.empty(),
          absl::StrCat("tensor ", tensor_prefix_, name, " is missing"));
  return source;
}

WeightSource SpecReader::OptionalTensor(absl::string_view name,
                                        std::vector<int64_t> shape) {
  const GgufTensor* tensor =
      file_.FindTensor(absl::StrCat(tensor_prefix_, name));
  if (tensor == nullptr) return {};
  read_.insert(tensor->name);
  if (WithoutTrailingOnes(tensor->shape) != WithoutTrailingOnes(shape)) {
    Require(false,
            absl::StrFormat("tensor %s has the shape [%s] where [%s] belongs",
                            tensor->name, absl::StrJoin(tensor->shape, ", "),
                            absl::StrJoin(shape, ", ")));
    return {};
  }
  shape.resize(3, 1);
  const auto rows = static_cast<int>(shape[1]);
  return {.type = tensor->type,
          .data = tensor->data.data(),
          .matrices = static_cast<int>(shape[2]),
          .stored_rows = rows,
          .cols = static_cast<int>(shape[0]),
          .row_ranges = {{0, rows}},
          .offset = absl::StrContains(name, "norm") ? norm_offset_ : 0};
}

void SpecReader::RefuseUnreadTensors(const std::vector<std::string>& but_for) {
  for (const GgufTensor& tensor : file_.tensors()) {
    const auto excuses = [&](const std::string& prefix) {
      return absl::StartsWith(tensor.name, prefix);
    };
    if (!read_.contains(tensor.name) &&
        std::ranges::none_of(but_for, excuses)) {
      Refuse(absl::StrCat("the tensor ", Printable(tensor.name)));
    }
  }
}

// A list of these has no entry for the drafter, which is like other attention.
int SpecReader::KvHeads(int heads) {
  constexpr char kKey[] = "attention.head_count_kv";
  const StoredValue* value = file_.metadata().Find(Key(kKey));
  if (value == nullptr || !value->is_array) return Size(kKey, heads);
  int64_t listed = 0;
  if (in_drafter_) {
    for (const int64_t entry : Ints(kKey)) listed = std::max(listed, entry);
  } else {
    listed = OfLayer(kKey).value_or(0);
  }
  return InRange(kKey, listed, kMaxSize);
}

AttentionSpec SpecReader::Attention(Pairing pairing, bool gated) {
  const int heads = Size("attention.head_count");
  const int kv_heads = KvHeads(heads);
  Require(heads % kv_heads == 0,
          absl::StrFormat("%d query heads cannot share %d key heads", heads,
                          kv_heads));
  const int size = head_size();
  const int q_width = heads * size;
  const int kv_width = kv_heads * size;
  const int q_rows = gated ? 2 * q_width : q_width;
  AttentionSpec spec = {
      .head_size = size,
      .pairing = pairing,
      .query = Tensor("attn_q.weight", {width(), q_rows}),
      .key = Tensor("attn_k.weight", {width(), kv_width}),
      .value = Tensor("attn_v.weight", {width(), kv_width}),
      .output = Tensor("attn_output.weight", {q_width, width()}),
      .key_bias = OptionalTensor("attn_k.bias", {kv_width}),
      .value_bias = OptionalTensor("attn_v.bias", {kv_width})};
  if (gated) {
    spec.gate = RunsOfRows(spec.query, size, size, 2 * size);
    spec.query = RunsOfRows(spec.query, 0, size, 2 * size);
  } else {
    spec.query_bias = OptionalTensor("attn_q.bias", {q_width});
  }
  return spec;
}

AttentionSpec SpecReader::NormedAttention(bool gated) {
  AttentionSpec spec = Attention(Pairing::kHalves, gated);
  spec.query_norm = Tensor("attn_q_norm.weight", {spec.head_size});
  spec.key_norm = Tensor("attn_k_norm.weight", {spec.head_size});
  return spec;
}

MoeSpec SpecReader::Experts() {
  const int experts = Size("expert_count");
  const bool singly =
      in_drafter_ &&
      file_.FindTensor(tensor_prefix_ + "ffn_down_exps.weight") == nullptr;
  return {.experts_per_row = Size("expert_used_count", {}, experts),
          .router = Tensor("ffn_gate_inp.weight", {width(), experts}),
          .routed = singly ? SingleExperts(experts) : SwiGlu("_exps", experts)};
}

// In Ollama's drafter, each expert has tensors of its own.
SwiGluSpec SpecReader::SingleExperts(int experts) {
  const int inner = Size("expert_feed_forward_length", {}, kMaxWidth);
  const auto gather = [&](absl::string_view role, int cols, int rows) {
    WeightSource all;
    for (int expert = 0; expert < experts; ++expert) {
      const WeightSource one = Tensor(
          absl::StrCat("mlp.experts.", expert, ".", role, "_proj.weight"),
          {cols, rows});
      if (expert == 0) all = one;
      Require(one.type == all.type, "the drafter's experts differ in type");
      all.scattered.push_back(one.data);
    }
    all.matrices = experts;
    return all;
  };
  return {gather("gate", width(), inner), gather("up", width(), inner),
          gather("down", inner, width())};
}

SwiGluSpec SpecReader::SwiGlu(absl::string_view suffix, int experts) {
  const auto name = [&](absl::string_view role) {
    return absl::StrCat("ffn_", role, suffix, ".weight");
  };
  const GgufTensor* stored = file_.FindTensor(tensor_prefix_ + name("down"));
  const int inner =
      stored == nullptr
          ? 1
          : static_cast<int>(std::min<int64_t>(stored->shape[0], kMaxWidth));
  const WeightSource down = Tensor(name("down"), {inner, width(), experts});
  const WeightSource both =
      OptionalTensor(name("gate_up"), {width(), int64_t{2} * inner, experts});
  if (!both.empty()) {
    return {RunsOfRows(both, 0, inner, 2 * inner),
            RunsOfRows(both, inner, inner, 2 * inner), down};
  }
  return {Tensor(name("gate"), {width(), inner, experts}),
          Tensor(name("up"), {width(), inner, experts}), down};
}

}  // namespace motley
