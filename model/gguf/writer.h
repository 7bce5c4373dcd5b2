#ifndef MOTLEY_MODEL_GGUF_WRITER_H_
#define MOTLEY_MODEL_GGUF_WRITER_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "base/atomic_file.h"
#include "kernels/quant/tensor_type.h"

namespace motley {

// Collects the description of a GGUF file and then writes it in one pass, so
// that a model need never be in memory. For use by one thread.
//
//   GgufWriter writer;
//   writer.SetString("general.architecture", "llama");
//   writer.SetUint32("llama.block_count", 2);
//   writer.AddWeights("output.weight", TensorType::kQ8_0, {64, 100}, weights);
//   RETURN_IF_ERROR(writer.Write(path));
class GgufWriter {
 public:
  // Other readers insist on each key's exact type. Setting a key again replaces
  // its value.
  void SetBool(absl::string_view key, bool value);
  void SetUint32(absl::string_view key, uint32_t value);
  void SetInt32(absl::string_view key, int32_t value);
  void SetFloat(absl::string_view key, float value);
  void SetString(absl::string_view key, absl::string_view value);
  void SetInt32s(absl::string_view key, const std::vector<int32_t>& values);
  void SetFloats(absl::string_view key, const std::vector<float>& values);
  void SetStrings(absl::string_view key,
                  const std::vector<std::string>& values);

  // `shape` begins with the length of a row, a whole number of blocks. Write()
  // calls `source` for the tensor's bytes.
  void AddTensor(absl::string_view name, TensorType type,
                 std::vector<int64_t> shape, ByteSource source);

  // For small tensors: encodes `weights` now, and keeps the result.
  void AddWeights(absl::string_view name, TensorType type,
                  std::vector<int64_t> shape, std::span<const float> weights);

  // Of all tensors so far, without padding.
  int64_t tensor_bytes() const;

  // Checks for room first. `path` changes only on success: see
  // WriteAtomically().
  absl::Status Write(const std::string& path) const;

 private:
  struct Tensor {
    std::string name;
    TensorType type;
    std::vector<int64_t> shape;
    int64_t bytes;
    ByteSource source;
  };

  std::string Header() const;

  std::map<std::string, std::string> values_;  // Encoded, with their types.
  std::vector<Tensor> tensors_;
};

}  // namespace motley

#endif  // MOTLEY_MODEL_GGUF_WRITER_H_
