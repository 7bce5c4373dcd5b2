// GGUF tensors as views of a checkpoint's bytes, and the means to make them.

#ifndef MOTLEY_MODEL_HUB_MAPPED_TENSOR_H_
#define MOTLEY_MODEL_HUB_MAPPED_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/quant/tensor_type.h"
#include "model/hub/safetensors.h"

namespace motley::hub {

// How much a tensor suffers from rounding.
enum class Precision : uint8_t { kOrdinary, kSensitive, kExact };

struct MappedTensor {
  struct Matrix {
    TensorType type;
    absl::Span<const std::byte> data;
  };

  int64_t rows_per_matrix() const { return shape.size() > 1 ? shape[1] : 1; }
  int64_t rows() const { return rows_per_matrix() * std::ssize(matrices); }

  // Fills `out`, which is shape[0] long. Safe to call from any thread.
  void ReadRow(int64_t row, std::span<float> out) const;

  std::string name;
  std::vector<int64_t> shape;  // The length of a row comes first.
  Precision precision = Precision::kOrdinary;
  std::vector<Matrix> matrices;  // One for each index of the further axes.
  // Where each row and column comes from. Empty means the same place.
  std::vector<int64_t> row_order;
  std::vector<int64_t> column_order;
  float (*transform)(float) = nullptr;
};

// The parts of a checkpoint, which are converted or left out one by one.
enum class CheckpointPart : uint8_t { kText, kDrafter, kEncoder };

// What the names of an optional part's tensors begin with. Empty if there are
// none.
std::string RootOf(CheckpointPart part, const SafeTensors& tensors);

// The base of the classes that map one part. Keeps the first error; after one,
// the tensors that it makes are unusable.
class TensorMapper {
 protected:
  using Shape = std::vector<int64_t>;  // As in safetensors: rows, then columns.

  explicit TensorMapper(const SafeTensors& tensors) : tensors_(tensors) {}

  MappedTensor::Matrix Take(const std::string& from, const Shape& shape);

  // The results are valid until the next tensor is added.
  MappedTensor& Add(const std::string& to, const std::string& from,
                    const Shape& shape);
  MappedTensor& Linear(const std::string& to, const std::string& from,
                       int64_t rows, int64_t columns) {
    return Add(to + ".weight", from + ".weight", {rows, columns});
  }

  // Also fails if a tensor of `part` was not taken. `what` names the part.
  absl::StatusOr<std::vector<MappedTensor>> Finish(CheckpointPart part,
                                                   absl::string_view what);

  const SafeTensors& tensors_;
  std::string from_;  // What names begin with at this point, in the checkpoint
  std::string to_;    // and in GGUF.
  std::vector<MappedTensor> mapped_;
  absl::Status status_;

 private:
  std::set<std::string> used_;
};

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_MAPPED_TENSOR_H_
