#ifndef MOTLEY_KERNELS_WEIGHT_SOURCE_H_
#define MOTLEY_KERNELS_WEIGHT_SOURCE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/range.h"
#include "kernels/quant/tensor_type.h"

namespace motley {

// Weights in host memory, as a model file stores them, and which rows of each
// matrix to take. Picking rows parts tensors that a file interleaves, and is
// how a worker takes only some heads.
struct WeightSource {
  // Some columns of each row. No backend loads such a source: Loader first
  // copies the columns out.
  struct Columns {
    int stored = 0;
    std::vector<Range> ranges;
  };

  // Optional weights that a model lacks are empty.
  bool empty() const { return data == nullptr; }

  int rows() const {
    int total = 0;
    for (const Range& range : row_ranges) total += range.size();
    return total;
  }
  int64_t row_bytes() const { return BytesOf(type, cols); }
  int64_t stored_row_bytes() const {
    return BytesOf(type, columns ? columns->stored : cols);
  }
  // Of the rows that are taken.
  int64_t bytes() const { return row_bytes() * rows() * matrices; }

  // Where the `index`th of the taken rows is stored.
  const std::byte* row(int matrix, int index) const {
    const Range* range = row_ranges.data();
    for (; index >= range->size(); ++range) index -= range->size();
    return start(matrix) + (range->begin + index) * stored_row_bytes();
  }
  const std::byte* start(int matrix) const {
    if (!scattered.empty()) return scattered[matrix];
    return data + int64_t{matrix} * stored_rows * stored_row_bytes();
  }

  TensorType type = TensorType::kF32;
  const std::byte* data = nullptr;  // [matrices, stored_rows, cols]
  int matrices = 0;
  int stored_rows = 0;
  int cols = 0;
  std::vector<Range> row_ranges;
  std::optional<Columns> columns;  // If set, `cols` counts those taken.
  // Where each matrix is, if they are not in a row. Loader gathers these too.
  std::vector<const std::byte*> scattered;
  float offset = 0;  // Loader adds it to what it loads as floats.
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_WEIGHT_SOURCE_H_
