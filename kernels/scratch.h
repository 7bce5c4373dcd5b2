#ifndef MOTLEY_KERNELS_SCRATCH_H_
#define MOTLEY_KERNELS_SCRATCH_H_

#include <cstdint>

#include "absl/types/span.h"
#include "base/units.h"
#include "glog/logging.h"
#include "kernels/operands.h"

namespace motley {

// Hands out device memory for one step. It is passed by value, so what a callee
// takes is free again when it returns. FootprintOf() counts what layers take.
class Scratch {
 public:
  // Each matrix starts on a cache line of a card's.
  static constexpr int kAlignmentFloats = 32;
  // What that costs at most, as no layer has more than 16 matrices at once.
  static constexpr int kSlackFloats = 16 * kAlignmentFloats;

  explicit Scratch(absl::Span<float> memory) : rest_(memory) {}

  Matrix TakeMatrix(int rows, int cols) {
    const Matrix matrix = {rest_.data(), rows, cols};
    const int64_t floats = RoundUp(matrix.size(), kAlignmentFloats);
    CHECK_LE(floats, std::ssize(rest_));
    rest_.remove_prefix(floats);
    return matrix;
  }

  Routes TakeRoutes(int rows, int per_row) {
    constexpr int kFloats = sizeof(Route) / sizeof(float);
    return {reinterpret_cast<Route*>(TakeMatrix(rows, per_row * kFloats).data),
            rows, per_row};
  }

 private:
  absl::Span<float> rest_;
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_SCRATCH_H_
