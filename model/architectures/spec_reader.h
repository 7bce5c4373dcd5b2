#ifndef MOTLEY_MODEL_ARCHITECTURES_SPEC_READER_H_
#define MOTLEY_MODEL_ARCHITECTURES_SPEC_READER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "model/architectures/model_spec.h"
#include "model/gguf/gguf_file.h"

namespace motley {

// Takes `size` rows out of every `period`, from `first` on.
WeightSource RunsOfRows(WeightSource source, int first, int size, int period);

// Reads sizes and tensors out of a file, and the parts that architectures have
// in common. It keeps the first failure and goes on with harmless values, so
// an architecture is written as if nothing could go wrong.
//
// Keys are given without the architecture's prefix, and inside a block, tensor
// names without the block's.
class SpecReader {
 public:
  static constexpr int kMaxSize = 1 << 14;

  // `file` must outlive the reader.
  SpecReader(const GgufFile& file, absl::string_view architecture);

  const absl::Status& status() const { return status_; }
  // Records that the file contradicts itself, unless `holds`.
  void Require(bool holds, absl::string_view otherwise);
  // Records that the file needs something that is not built.
  void Refuse(absl::string_view feature);

  void EnterBlock(int layer);
  int layer() const { return layer_; }
  // Names are now under `prefix`, and norms are that much above their tensors.
  void EnterDrafter(std::string prefix, float norm_offset);
  bool in_drafter() const { return in_drafter_; }

  // --- Metadata. Without a fallback, a key must be there. ---

  bool HasKey(absl::string_view key) const;
  // From 1 to `limit`. The default limit keeps a product of two within an int.
  int Size(absl::string_view key, std::optional<int> fallback = {},
           int limit = kMaxSize);
  int64_t Int(absl::string_view key, int64_t fallback);
  std::vector<int64_t> Ints(absl::string_view key);
  // The current block's entry, if the key is there and lists one for each.
  std::optional<int64_t> OfLayer(absl::string_view key);
  float Float(absl::string_view key, std::optional<float> fallback);
  // Finite and above zero.
  float Positive(absl::string_view key, std::optional<float> fallback = {});
  absl::string_view String(absl::string_view key, absl::string_view fallback);

  int width();
  int head_size();

  // --- Tensors. ---

  // `shape` is the row's length, then the rows and the matrices if several.
  WeightSource Tensor(absl::string_view name, std::vector<int64_t> shape);
  WeightSource OptionalTensor(absl::string_view name,
                              std::vector<int64_t> shape);
  // Refuses any tensor that nothing has read, unless its name has one of these
  // prefixes: ignoring it would give wrong answers in silence.
  void RefuseUnreadTensors(const std::vector<std::string>& but_for);

  // --- Parts of a block. ---

  // If `gated`, each head's query rows are followed by as many gate rows.
  AttentionSpec Attention(Pairing pairing, bool gated = false);
  // The same, with a norm on each query and key head, as from Qwen3 on.
  AttentionSpec NormedAttention(bool gated = false);
  MoeSpec Experts();
  // Reads "ffn_gate<suffix>" and its fellows, whose shapes give the width. A
  // file may join the gate and up rows in one tensor.
  SwiGluSpec SwiGlu(absl::string_view suffix, int experts = 1);

 private:
  SwiGluSpec SingleExperts(int experts);
  int KvHeads(int heads);
  int InRange(absl::string_view key, int64_t size, int limit);
  template <typename T>
  T ValueOr(absl::StatusOr<T> result, T harmless);
  std::string Key(absl::string_view key) const;

  const GgufFile& file_;
  const std::string architecture_;
  int layer_ = -1;
  bool in_drafter_ = false;
  float norm_offset_ = 0;
  std::string tensor_prefix_;
  absl::flat_hash_set<absl::string_view> read_;
  absl::Status status_;
};

}  // namespace motley

#endif  // MOTLEY_MODEL_ARCHITECTURES_SPEC_READER_H_
