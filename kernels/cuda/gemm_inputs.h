// The input of a long product, converted to what its inner loop multiplies.

#ifndef MOTLEY_KERNELS_CUDA_GEMM_INPUTS_H_
#define MOTLEY_KERNELS_CUDA_GEMM_INPUTS_H_

#include <cuda_runtime.h>

#include <cstdint>

#include "base/units.h"
#include "kernels/cuda/device.h"
#include "kernels/operands.h"

namespace motley::cuda {

// A row is cut into lines of 16-byte pieces, and the last is padded with zeros.
enum class InputForm : uint8_t {
  kFloats,
  // For sums in fp32. Only a row that fp16 would not hold well has a scale
  // other than 1.
  kHalves,
  // For sums in fp16: every row is scaled so that its largest is just below 64.
  kSmallHalves,
  // Two groups of 32 signed bytes, then two floats for each group: its scale,
  // and the sum of the values that it stands for.
  kBytes,
};

constexpr int LineCols(InputForm form) {
  return form == InputForm::kFloats ? 32 : 64;
}
constexpr int LinePieces(InputForm form) {
  return form == InputForm::kBytes ? 5 : 8;
}

struct Inputs {
  // What each row takes of the workspace.
  static constexpr int64_t RowBytes(InputForm form, int cols) {
    return DivideRoundingUp(cols, LineCols(form)) * LinePieces(form) *
               kPieceBytes +
           sizeof(float);
  }

  uint4* pieces = nullptr;  // [rows, lines, LinePieces()]
  float* scales = nullptr;  // Powers of two, one a row. Null unless in halves.
  int rows = 0;
  int lines = 0;
};

// The result lives in memory that it takes from `workspace`.
Inputs ConvertInputs(Device& device, ConstMatrix in, InputForm form,
                     Workspace& workspace);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_GEMM_INPUTS_H_
