// The kernel of the tiled product. A block multiplies kTileRows rows of one
// matrix by a tile of tokens, a line at a time. Each thread unpacks one row,
// and each warp multiplies its own 32 rows by all of the tokens.

#ifndef MOTLEY_KERNELS_CUDA_GEMM_TILE_KERNEL_H_
#define MOTLEY_KERNELS_CUDA_GEMM_TILE_KERNEL_H_

#include <cstdint>

#include "base/units.h"
#include "kernels/cuda/gemm_inputs.h"
#include "kernels/cuda/gemm_lines.h"
#include "kernels/cuda/gemm_loops.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/packed.h"
#include "kernels/cuda/route_sort.h"
#include "kernels/operands.h"

namespace motley::cuda {

inline constexpr int kTileRows = 128;  // And threads.
template <typename Loop>
inline constexpr int kTileTokens = kSlices * Loop::kSliceTokens;

// The grid is [row tiles in a band, token tiles, bands * parts].
struct TileJob {
  Inputs inputs;
  SortedRoutes routes;  // Without runs, tokens are the inputs in order.
  int outputs_per_input = 1;
  Product product;
  // Each part of the columns has a matrix of results, one after the other.
  int parts = 1;
};

template <typename Loop>
struct TileMemory {
  uint4 weights[kTileRows * Loop::kStride];
  uint4 inputs[kTileTokens<Loop> * Loop::kStride];
  // For each token.
  int64_t output_starts[kTileTokens<Loop>];
  int32_t input_rows[kTileTokens<Loop>];
  float scales[kTileTokens<Loop>];
};

// One row of weights, of a format that is known only at run time.
template <typename Loop>
class WeightReader {
 public:
  __device__ WeightReader(const Weights& weights, int matrix, int row)
      : type_(weights.type), cols_(weights.cols) {
    WithTakenFormat([&]<typename Format>(Format) {
      const TileAddress<Format> first(weights, matrix, row, 0);
      pieces_ = first.pieces;
      tail_ = first.tail;
    });
  }

  __device__ void UnpackLine(unsigned index, uint4* to) const {
    WithTakenFormat([&]<typename Format>(Format) {
      constexpr int kCols = LineCols(Loop::kForm);
      constexpr int kLines = CardTile<Format>::kCols / kCols;
      using Packed = PackedLine<Format, kCols>;
      const auto tile_of = [&](unsigned line) {
        TileAddress<Format> tile;
        tile.pieces = pieces_;
        tile.tail = tail_;
        tile.Advance(line / kLines);
        return tile;
      };
      // One line ahead covers the wait for memory. A tile ahead, for every
      // thread of the card, would not stay in the second-level cache.
      if (const unsigned next = index + 1;
          static_cast<int>(next) * kCols < cols_) {
        Packed::Announce(tile_of(next), next % kLines);
      }
      Line line;
      Loop::Unpack(Packed(tile_of(index), index % kLines), line);
#pragma unroll
      for (int i = 0; i < Loop::kWeightPieces; ++i) {
        const uint32_t* words = line.words + 4 * i;
        to[i] = {words[0], words[1], words[2], words[3]};
      }
    });
  }

 private:
  __device__ void WithTakenFormat(auto visit) const {
    WithFormat(type_, [&]<typename Format>(Format format) {
      if constexpr (Loop::template kTakes<Format>) visit(format);
    });
  }

  TensorType type_;
  int cols_;
  const uint4* pieces_ = nullptr;
  const uint32_t* tail_ = nullptr;
};

// Carries a thread's share of the tokens' lines to shared memory, in two steps
// so that the loads are under way while weights are unpacked.
template <typename Loop>
class InputReader {
 public:
  __device__ InputReader(const Inputs& inputs, const int32_t* rows) {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      sources_[i] = inputs.pieces +
                    int64_t{rows[Token(i)]} * inputs.lines * kPieces + Piece(i);
    }
  }

  __device__ void Load(int line) {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      if (Has(i)) held_[i] = sources_[i][line * kPieces];
    }
  }

  __device__ void Store(uint4* to) const {
#pragma unroll
    for (int i = 0; i < kShare; ++i) {
      if (Has(i)) to[Token(i) * Loop::kStride + Piece(i)] = held_[i];
    }
  }

 private:
  static constexpr unsigned kPieces = LinePieces(Loop::kForm);
  static constexpr unsigned kAll = kTileTokens<Loop> * kPieces;
  static constexpr int kShare = DivideRoundingUp(kAll, kTileRows);

  __device__ static unsigned Index(int i) { return i * kTileRows + Thread(); }
  __device__ static bool Has(int i) {
    return kAll % kTileRows == 0 || Index(i) < kAll;
  }
  __device__ static int Token(int i) { return Has(i) ? Index(i) / kPieces : 0; }
  __device__ static int Piece(int i) { return Index(i) % kPieces; }

  const uint4* sources_[kShare];
  uint4 held_[kShare] = {};
};

// Writes a warp's sums for `count` tokens; each lane has one row of weights.
// They pass through `staging`, the warp's own, to leave in whole lines.
template <typename Loop>
__device__ __forceinline__ void WriteSums(const Loop& loop,
                                          const TileMemory<Loop>& memory,
                                          float* staging, int count, int row,
                                          const Product& product) {
  constexpr int kTokens = Loop::kSliceTokens;
  static_assert(kTokens * kSumStride * sizeof(float) <=
                kWarpSize * Loop::kStride * sizeof(uint4));
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) {
    const int first = slice * kTokens;
    if (first >= count) break;
    __syncwarp();
    loop.Store(slice, staging);
    __syncwarp();
    if (row >= product.out.cols) continue;
    // All loads come before the first store, so that they overlap.
    float* targets[kTokens];
    float before[kTokens];
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      targets[t] = product.out.data + row + memory.output_starts[first + t];
      before[t] = product.accumulate ? *targets[t] : 0;
    }
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      if (first + t >= count) break;
      *targets[t] = fmaf(staging[t * kSumStride + Lane()],
                         memory.scales[first + t], before[t]);
    }
  }
}

template <typename Loop>
__global__ void __launch_bounds__(kTileRows, 3) MultiplyTile(TileJob job) {
  if constexpr (Loop::kCompiled) {
    constexpr int kTokens = kTileTokens<Loop>;
    auto& memory = *SharedMemory<TileMemory<Loop>>();
    const Weights& weights = job.product.weights;
    const bool routed = job.routes.runs != nullptr;
    const int part = blockIdx.z % job.parts;
    const int first_row =
        (blockIdx.z / job.parts * gridDim.x + blockIdx.x) * kTileRows;
    const int first_token = blockIdx.y * kTokens;
    const RouteRun run =
        routed ? job.routes.runs[blockIdx.y]
               : RouteRun{0, first_token,
                          min(job.inputs.rows - first_token, kTokens)};
    if (run.count == 0 || first_row >= weights.rows) return;

    // Past the last token or row, the last is taken again and not written.
    if (Thread() < kTokens) {
      const int token = run.first + min(Thread(), run.count - 1);
      const int output = routed ? job.routes.order[token] : token;
      const int input = output / job.outputs_per_input;
      const Matrix& out = job.product.out;
      memory.output_starts[Thread()] =
          part * out.size() + int64_t{output} * out.cols;
      memory.input_rows[Thread()] = input;
      memory.scales[Thread()] =
          job.inputs.scales != nullptr ? job.inputs.scales[input] : 1;
    }
    __syncthreads();
    const int row = first_row + Thread();
    const WeightReader<Loop> weight_reader(weights, run.expert,
                                           min(row, weights.rows - 1));
    InputReader<Loop> input_reader(job.inputs, memory.input_rows);
    uint4* own_line = memory.weights + Thread() * Loop::kStride;
    uint4* warp_lines = own_line - Lane() * Loop::kStride;
    const int slices = row - Lane() < weights.rows
                           ? DivideRoundingUp(run.count, Loop::kSliceTokens)
                           : 0;

    Loop loop;
    const int end = (part + 1) * job.inputs.lines / job.parts;
    for (int at = part * job.inputs.lines / job.parts; at < end; ++at) {
      input_reader.Load(at);
      __syncwarp();  // Only this warp reads its lines of weights.
      if (slices > 0) weight_reader.UnpackLine(at, own_line);
      __syncthreads();
      input_reader.Store(memory.inputs);
      __syncthreads();
      static_assert(kSlices == 4);
      if (slices == 4) loop.template Multiply<4>(warp_lines, memory.inputs);
      if (slices == 3) loop.template Multiply<3>(warp_lines, memory.inputs);
      if (slices == 2) loop.template Multiply<2>(warp_lines, memory.inputs);
      if (slices == 1) loop.template Multiply<1>(warp_lines, memory.inputs);
    }

    WriteSums(loop, memory, reinterpret_cast<float*>(warp_lines), run.count,
              row, job.product);
  }
}

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_GEMM_TILE_KERNEL_H_
