#include "kernels/cuda/gemm_blas.h"

#include <cublas_v2.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/range.h"
#include "base/units.h"
#include "kernels/cuda/gemm_inputs.h"
#include "kernels/cuda/half_range.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/packed.h"

namespace motley::cuda {
namespace {

constexpr int kThreads = 256;

// Some rows of a matrix, as floats or as halves.
struct Unpacked {
  Range rows;
  bool halves = false;
  int row_pieces = 0;
  uint4* pieces = nullptr;
  float* scales = nullptr;  // One a row, or null if all are 1.
};

// In the kernels that read weights a warp takes a panel, and four lanes a row:
// so it reads whole lines of 128 bytes, and writes whole sectors.
constexpr int kRowLanes = kWarpSize / kPanelRows;

template <typename Format>
__device__ __forceinline__ float4 QuadOf(const Weights& weights, int row,
                                         unsigned quad) {
  constexpr int kQuads = CardTile<Format>::kCols / 4;
  return WeightsOf(TileAddress<Format>(weights, 0, row, quad / kQuads),
                   quad % kQuads);
}

// BF16 has the range of fp32, so its rows need scales as the inputs do.
__global__ void FindScales(Weights weights, Unpacked out) {
  const int row = Item() / kRowLanes;
  uint32_t largest = 0;
  if (row < out.rows.size()) {
#pragma unroll 8
    for (int quad = Lane() % kRowLanes; 4 * quad < weights.cols;
         quad += kRowLanes) {
      largest =
          max(largest,
              MagnitudeBits(QuadOf<BF16>(weights, out.rows.begin + row, quad)));
    }
  }
  largest = WarpMax<kRowLanes>(largest);
  if (row < out.rows.size() && Lane() % kRowLanes == 0) {
    out.scales[row] = PowerOfTwo(ExcessOverHalves(largest));
  }
}

// A thread writes one piece. The grid is [panels, parts of a row].
__global__ void __launch_bounds__(kThreads)
    Unpack(Weights weights, Unpacked out) {
  const int row = blockIdx.x * kPanelRows + Lane() / kRowLanes;
  const int piece = blockIdx.y * (kThreads / kPanelRows) + Warp() * kRowLanes +
                    Lane() % kRowLanes;
  if (row >= out.rows.size() || piece >= out.row_pieces) return;
  uint4* to = out.pieces + int64_t{row} * out.row_pieces + piece;
  WithFormat(weights.type, [&]<typename Format>(Format) {
    const auto quad = [&](int index) {
      return QuadOf<Format>(weights, out.rows.begin + row, index);
    };
    if (out.halves) {
      const float factor = out.scales != nullptr ? 1 / out.scales[row] : 1;
      const uint2 low = NarrowQuad(quad(2 * piece), factor);
      const uint2 high = NarrowQuad(quad(2 * piece + 1), factor);
      *to = {low.x, low.y, high.x, high.y};
    } else {
      *reinterpret_cast<float4*>(to) = quad(piece);
    }
  });
}

// Multiplies or divides the outputs of `weights` by the scales of both factors.
// Nearly always those are 1, and then `out` is not touched. A block takes
// kWarpSize inputs by kThreads rows of weights.
__global__ void Rescale(Inputs inputs, Unpacked weights, bool divide,
                        Matrix out) {
  const int first = blockIdx.y * kWarpSize;
  const int count = min(inputs.rows - first, kWarpSize);
  const bool scaled_input = __any_sync(
      kWholeWarp, Lane() < count && inputs.scales[first + Lane()] != 1);
  const int row = Item();
  if (row >= weights.rows.size()) return;
  const float of_row = weights.scales != nullptr ? weights.scales[row] : 1;
  if (!scaled_input && of_row == 1) return;
  for (int input = first; input < first + count; ++input) {
    // The product of two scales may be beyond fp32.
    const double scale = double{of_row} * inputs.scales[input];
    if (scale == 1) continue;
    float& value = out.row(input)[weights.rows.begin + row];
    value = static_cast<float>(divide ? value / scale : value * scale);
  }
}

// cuBLAS goes by columns, so it sees the transpose of each matrix here.
void CallBlas(Device& device, const void* in, int in_stride,
              const Unpacked& weights, const Product& product) {
  const cudaDataType_t type = weights.halves ? CUDA_R_16F : CUDA_R_32F;
  const float alpha = 1;
  const float beta = product.accumulate ? 1 : 0;
  const cublasStatus_t status = cublasGemmEx(
      device.blas, CUBLAS_OP_T, CUBLAS_OP_N, weights.rows.size(),
      product.out.rows, product.weights.cols, &alpha, weights.pieces, type,
      weights.row_pieces * (weights.halves ? 8 : 4), in, type, in_stride, &beta,
      product.out.data + weights.rows.begin, CUDA_R_32F, product.out.cols,
      CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  if (status != CUBLAS_STATUS_SUCCESS) {
    device.Fail("multiply with cuBLAS", cublasGetStatusString(status));
  }
}

// Equal parts that fit in `room` rows, in whole tiles of cuBLAS if there is
// room for one.
int RowsAtOnce(int rows, int64_t room) {
  if (rows <= room) return rows;
  const int multiple = room >= 256 ? 256 : kPanelRows;
  const int most = std::max<int>(room / multiple, 1) * multiple;
  return RoundUp(DivideRoundingUp(rows, DivideRoundingUp(rows, most)),
                 multiple);
}

// `halves` is the converted input, or null for a product in fp32.
void Multiply(Device& device, ConstMatrix in, const Inputs* halves,
              const Product& product, Workspace workspace) {
  const Weights& weights = product.weights;
  const InputForm form = halves ? InputForm::kHalves : InputForm::kFloats;
  const int lines = DivideRoundingUp(in.cols, LineCols(form));
  const int at_once =
      RowsAtOnce(weights.rows, (workspace.bytes - 2 * CardBlockBytes(1)) /
                                   Inputs::RowBytes(form, in.cols));
  Unpacked part = {.halves = halves != nullptr,
                   .row_pieces = lines * LinePieces(form)};
  part.pieces = workspace.Take<uint4>(int64_t{at_once} * part.row_pieces);
  if (halves && weights.type == TensorType::kBF16) {
    part.scales = workspace.Take<float>(at_once);
  }

  for (int first = 0; first < weights.rows; first += at_once) {
    part.rows = {first, std::min(first + at_once, weights.rows)};
    const int rows = part.rows.size();
    if (part.scales != nullptr) {
      Launch(device, FindScales, GridFor(rows * kRowLanes), weights, part);
    }
    Launch(device, Unpack,
           {dim3(DivideRoundingUp(rows, kPanelRows),
                 DivideRoundingUp(part.row_pieces, kThreads / kPanelRows)),
            kThreads},
           weights, part);
    if (!halves) {
      CallBlas(device, in.data, in.cols, part, product);
      continue;
    }
    const Grid grid = {dim3(DivideRoundingUp(rows, kThreads),
                            DivideRoundingUp(in.rows, kWarpSize)),
                       kThreads};
    if (product.accumulate) {
      Launch(device, Rescale, grid, *halves, part, true, product.out);
    }
    CallBlas(device, halves->pieces, lines * LineCols(form), part, product);
    Launch(device, Rescale, grid, *halves, part, false, product.out);
  }
}

}  // namespace

void BlasGemm(Device& device, ConstMatrix in,
              std::span<const Product> products) {
  const auto in_halves = [&](const Product& product) {
    return device.arch == Arch::kSm70 &&
           product.weights.type != TensorType::kF32;
  };
  Workspace workspace = device.workspace;
  Inputs halves;
  if (std::ranges::any_of(products, in_halves)) {
    halves = ConvertInputs(device, in, InputForm::kHalves, workspace);
  }
  for (const Product& product : products) {
    Multiply(device, in, in_halves(product) ? &halves : nullptr, product,
             workspace);
  }
}

}  // namespace motley::cuda
