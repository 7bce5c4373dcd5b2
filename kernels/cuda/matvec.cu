// A block takes some rows of one matrix, for up to four tokens. It first stages
// the tokens' activations in shared memory, in the form that the card's Dot
// wants. Then each thread runs along one row, over every so manyth tile: its
// slice. Last, the slices of a row are added up in order.
//
// How a row is sliced depends on the card and the shapes alone, and a token's
// arithmetic on no other token, so results do not depend on the batch.

#include "kernels/cuda/matvec.h"

#include <algorithm>
#include <bit>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/matvec_dots.h"

namespace motley::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kMaxJobs = 4;
// Blocks that a multiprocessor should hold at once.
constexpr int kResidentBlocks = 2;

// A product, and how it is cut up. A thread often has only a tile or two, and
// a division costs a tenth of one, so the host works out all that it can.
struct Job : MatVec {
  constexpr int block_rows() const { return 1 << row_bits; }
  constexpr int slices() const { return kThreads >> row_bits; }
  constexpr int TermOf(unsigned tile) const {
    return terms == 1 ? 0 : tile / term_tiles;
  }
  // `term` counts through all outputs.
  constexpr int InputOf(unsigned term) const {
    return terms_per_input == 1 ? term : term / terms_per_input;
  }

  // An output is a sum of terms: one, or one for each summed route. Tiles are
  // counted through all of them.
  int terms;
  int terms_per_input;  // More than one where routes share a row.
  int term_tiles;
  int tile_cols;
  int tile_pieces;
  int panel_bytes;
  int group_cols;  // 0 for floats.

  int row_bits;
  int staged_tiles;  // Longer inputs are staged in turns.
  int staged_tile_bytes;
  int token_groups;
  int first_block;
};

struct Jobs {
  Job jobs[kMaxJobs];
  int count;
};

// The staged tiles follow it.
template <int kTokens>
struct Shared {
  float slice_sums[kTokens][kThreads];
  float squares[kTokens][kWarps];
};

// Columns beyond the row read as 0.
__device__ __forceinline__ Octet LoadOctet(const float* row, int col,
                                           int cols) {
  const float* from = row + col;
  if (col + 8 <= cols && reinterpret_cast<uintptr_t>(from) % 16 == 0) {
    const float4 a = __ldg(reinterpret_cast<const float4*>(from));
    const float4 b = __ldg(reinterpret_cast<const float4*>(from) + 1);
    return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
  }
  Octet octet;
#pragma unroll
  for (int i = 0; i < 8; ++i) octet.values[i] = col + i < cols ? from[i] : 0;
  return octet;
}

// `term` counts through all outputs. The norm's divisor is left for the end.
__device__ __forceinline__ Octet LoadInput(const Job& job, int term, int col) {
  const MatVecInput& in = job.in;
  const int row = job.InputOf(term);
  const int cols = in.values.cols;
  Octet x = LoadOctet(in.values.row(row), col, cols);
  const auto times = [&](auto factor) {
#pragma unroll
    for (int i = 0; i < 8; ++i) x.values[i] *= factor(i);
  };
  if (in.norm != nullptr) {
    const Octet norm = LoadOctet(in.norm, col, cols);
    times([&](int i) { return norm.values[i]; });
  }
  if (in.gate != nullptr) {
    const Octet gate = LoadOctet(in.gate + int64_t{row} * cols, col, cols);
    times([&](int i) { return Silu(gate.values[i]); });
  }
  if (in.row_gate != nullptr) {
    const float share = Sigmoid(in.row_gate[row]);
    times([&](int) { return share; });
  }
  if (job.sum_routes) {
    const float weight = job.routes.data[term].weight;
    times([&](int) { return weight; });
  }
  return x;
}

// Stores the `index`th octet of a quantised tile. A whole warp calls it.
template <typename Dot>
__device__ __forceinline__ void StageOctet(const Job& job, Octet x, int index,
                                           std::byte* tile) {
  const auto over_group = [&](auto value, auto combine) {
    value = WarpReduce<2>(value, combine);
    if (job.group_cols == 16) return value;
    return combine(value, __shfl_xor_sync(kWholeWarp, value, 2));
  };
  float scale = 1;
  if constexpr (Dot::kLargest > 0) {
    uint32_t bits = MagnitudeBits(1e-30F);
#pragma unroll
    for (const float value : x.values) bits = max(bits, MagnitudeBits(value));
    // A NaN wins, and reaches the output through the scale.
    const float largest = __uint_as_float(
        over_group(bits, [](uint32_t a, uint32_t b) { return max(a, b); }));
    scale = largest * (1 / Dot::kLargest);
    const float inverse = __fdividef(Dot::kLargest, largest);
#pragma unroll
    for (float& value : x.values) value *= inverse;
  }
  const float sum =
      over_group(Dot::Store(x, tile + index * 8 * Dot::kValueBytes),
                 [](float a, float b) { return a + b; });
  if ((index * 8 & (job.group_cols - 1)) == 0) {
    auto* groups =
        reinterpret_cast<StagedGroup*>(tile + job.tile_cols * Dot::kValueBytes);
    groups[job.group_cols == 16 ? index / 2 : index / 4] = {scale * Dot::kUnit,
                                                            scale * sum};
  }
}

template <typename Dot>
__device__ __forceinline__ void Stage(const Job& job, int output, Range tiles,
                                      std::byte* staged) {
  const int octets = job.tile_cols / 8;  // A power of two.
  const int shift = __ffs(octets) - 1;
  for (int i = Thread(); i < tiles.size() * octets; i += kThreads) {
    const int index = i & (octets - 1);
    const int tile = tiles.begin + (i >> shift);
    const int term = job.TermOf(tile);
    const int col = (tile - term * job.term_tiles) * job.tile_cols + index * 8;
    const Octet x = LoadInput(job, output * job.terms + term, col);
    std::byte* to = staged + (i >> shift) * job.staged_tile_bytes;
    if (job.group_cols == 0) {
      StoreFloats(x, to + index * sizeof(x));
    } else {
      StageOctet<Dot>(job, x, index, to);
    }
  }
}

// Leaves each warp's part of the sum in `squares`.
__device__ __forceinline__ void SumSquares(const Job& job, int output,
                                           float* squares) {
  const ConstMatrix values = job.in.values;
  const float* row = values.row(job.InputOf(output));
  float sum = 0;
#pragma unroll 1
  for (int col = Thread() * 8; col < values.cols; col += kThreads * 8) {
    const Octet x = LoadOctet(row, col, values.cols);
#pragma unroll
    for (const float value : x.values) sum = fmaf(value, value, sum);
  }
  if (Warp() * kWarpSize * 8 < values.cols) sum = WarpSum(sum);
  if (Lane() == 0) squares[Warp()] = sum;
}

// Null for a route that goes kElsewhere.
__device__ __forceinline__ const uint4* FindPanel(const Job& job, int output,
                                                  int term, int row) {
  const int matrix = job.routes.data == nullptr
                         ? 0
                         : job.routes.data[output * job.terms + term].expert;
  if (matrix == kElsewhere) return nullptr;
  return PanelOf(job.weights, job.panel_bytes, matrix, row);
}

// Runs over a slice, from `tile` to the end of the staged `tiles`.
template <typename Dot, typename Format, int kTokens>
__device__ __forceinline__ void AddTiles(const Job& job, int output, int row,
                                         Range tiles, const std::byte* staged,
                                         int& tile, float (&sums)[kTokens]) {
  const int slices = job.slices();
  const int token_bytes = job.staged_tiles * job.staged_tile_bytes;
  const int step_bytes = slices * job.staged_tile_bytes;
  staged += (tile - tiles.begin) * job.staged_tile_bytes;
  while (tile < tiles.end) {
    const int term = job.TermOf(tile);
    const int end = min(tiles.end, (term + 1) * job.term_tiles);
    const uint4* panel = FindPanel(job, output, term, row);
    if (panel == nullptr) {
      tile += slices;
      staged += step_bytes;
      continue;
    }
    TileAddress<Format> address(panel, job.term_tiles, row,
                                tile - term * job.term_tiles);
#pragma unroll 1
    for (; tile < end; tile += slices) {
      AddTile<Dot>(address, staged, token_bytes, sums);
      address.Advance(slices);
      staged += step_bytes;
    }
  }
}

// Lets the memory work while the first activations are staged.
__device__ __forceinline__ void PrefetchTile(const Job& job, int output,
                                             unsigned row, int tile) {
  if (tile >= job.terms * job.term_tiles) return;
  const int term = job.TermOf(tile);
  const int piece = (tile - term * job.term_tiles) * job.tile_pieces;
  const uint4* panel = FindPanel(job, output, term, row);
  if (panel == nullptr) return;
  const uint4* pieces = panel + (piece * kPanelRows + row % kPanelRows);
  // More would not fit in a Pascal's second-level cache.
#pragma unroll
  for (int p = 0; p < 4; ++p) {
    if (p < 2 || p < job.tile_pieces) Prefetch(pieces + p * kPanelRows);
  }
}

__device__ __forceinline__ void Write(const Job& job, int output, int row,
                                      const float* slice_sums,
                                      const float* squares) {
  float sum = 0;
#pragma unroll 4
  for (int i = 0; i < job.slices(); ++i) sum += slice_sums[i << job.row_bits];
  if (job.in.norm != nullptr) {
    float total = 0;
    for (int warp = 0; warp < kWarps; ++warp) total += squares[warp];
    sum = __fmul_rn(
        sum, rsqrtf(__fdividef(total, job.weights.cols) + job.in.epsilon));
  }
  const int64_t at = int64_t{output} * job.out.cols + row;
  job.out.data[at] = job.addend == nullptr ? sum : job.addend[at] + sum;
}

// What a thread works on.
struct Task {
  int first_output;
  int outputs;
  int row;
  bool has_row;
};

// Each call works it out anew: the inner loops need the registers.
template <int kTokens>
__device__ __forceinline__ Task TaskIn(const Job& job) {
  unsigned block = blockIdx.x - job.first_block;
  asm volatile("" : "+r"(block));
  // Neighbouring blocks read the same weights, so that the cache serves them.
  const int row_block =
      job.token_groups == 1 ? block : block / job.token_groups;
  const int first_output = (block - row_block * job.token_groups) * kTokens;
  const int row =
      row_block << job.row_bits | (Thread() & (job.block_rows() - 1));
  return {first_output, min(kTokens, job.out.rows - first_output), row,
          row < job.weights.rows};
}

template <typename Dot, int kTokens>
__device__ __forceinline__ void RunBlock(const Job& job) {
  auto* shared = SharedMemory<Shared<kTokens>>();
  auto* staged = reinterpret_cast<std::byte*>(shared + 1);
  Task task = TaskIn<kTokens>(job);
  int tile = Thread() >> job.row_bits;

  if (task.has_row) PrefetchTile(job, task.first_output, task.row, tile);
  for (int t = 0; t < task.outputs && job.in.norm != nullptr; ++t) {
    SumSquares(job, task.first_output + t, shared->squares[t]);
  }

  // The sums of tokens that the block lacks are garbage, and are dropped.
  float sums[kTokens] = {};
  const int all_tiles = job.terms * job.term_tiles;
  for (int first = 0; first < all_tiles; first += job.staged_tiles) {
    const Range tiles = {first, min(first + job.staged_tiles, all_tiles)};
    if (first > 0) __syncthreads();
#pragma unroll 1
    for (int t = 0; t < task.outputs; ++t) {
      Stage<Dot>(job, task.first_output + t, tiles,
                 staged + t * job.staged_tiles * job.staged_tile_bytes);
    }
    __syncthreads();
    if (!task.has_row) continue;
    WithFormat(job.weights.type, [&]<typename Format>(Format) {
      AddTiles<Dot, Format>(job, task.first_output, task.row, tiles, staged,
                            tile, sums);
    });
    task = TaskIn<kTokens>(job);
  }

#pragma unroll
  for (int t = 0; t < kTokens; ++t) shared->slice_sums[t][Thread()] = sums[t];
  __syncthreads();
  if (!task.has_row) return;
  // A row's first threads each finish a token.
  const int first_slice = task.row & (job.block_rows() - 1);
#pragma unroll 1
  for (int t = Thread() >> job.row_bits; t < task.outputs; t += job.slices()) {
    Write(job, task.first_output + t, task.row,
          &shared->slice_sums[t][first_slice], shared->squares[t]);
  }
}

template <Arch kArch, int kTokens>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    MatVecKernel(const Jobs launch) {
  if constexpr (IsTarget(kArch)) {
    const int block = blockIdx.x;
    int j = launch.count - 1;
    while (block < launch.jobs[j].first_block) --j;
    RunBlock<DotFor<kArch>, kTokens>(launch.jobs[j]);
  }
}

template <typename Dot>
Job Describe(const MatVec& product) {
  Job job = {product};
  job.terms = product.sum_routes ? product.routes.per_row : 1;
  job.terms_per_input = product.out.rows * job.terms / product.in.values.rows;
  WithFormat(product.weights.type, [&]<typename Format>(Format) {
    job.tile_cols = CardTile<Format>::kCols;
    job.tile_pieces = CardTile<Format>::kPieces;
    job.panel_bytes = CardTile<Format>::PanelBytes(product.weights.cols);
    if constexpr (Quantised<Format>) {
      static_assert(Format::kGroup == 16 || Format::kGroup == 32);
      job.group_cols = Format::kGroup;
      job.staged_tile_bytes =
          job.tile_cols * Dot::kValueBytes +
          job.tile_cols / job.group_cols * sizeof(StagedGroup);
    } else {
      job.staged_tile_bytes = job.tile_cols * sizeof(float);
    }
  });
  // Puts neighbouring tiles in different banks.
  job.staged_tile_bytes += kPieceBytes;
  job.term_tiles = DivideRoundingUp(product.weights.cols, job.tile_cols);
  return job;
}

// Slices rows as little as will fill the card with a single token, and so that
// all threads have about as many tiles.
void ChooseSlices(const Device& device, std::span<Job> jobs) {
  int64_t tiles = 0;
  for (const Job& job : jobs) {
    tiles += int64_t{job.weights.rows} * job.term_tiles *
             std::max(job.routes.per_row, 1);
  }
  const int64_t tiles_per_thread = std::max<int64_t>(
      1, tiles / (device.multiprocessors * kResidentBlocks * kThreads));
  for (Job& job : jobs) {
    const uint64_t slices =
        DivideRoundingUp<int64_t>(job.terms * job.term_tiles, tiles_per_thread);
    job.row_bits = std::countr_zero(
        std::max<uint64_t>(kThreads / std::bit_ceil(slices), kPanelRows));
  }
}

template <Arch kArch, int kTokens>
void LaunchJobs(Device& device, Jobs launch) {
  // A multiprocessor has 96 KiB on Maxwell, and at least 64 on the others.
  constexpr int kRoom =
      (kArch == Arch::kSm52 ? 96 : 64) * kKiB / kResidentBlocks - kKiB -
      sizeof(Shared<kTokens>);
  int blocks = 0;
  int staged_bytes = 0;
  for (Job& job : std::span(launch.jobs, launch.count)) {
    const int all_tiles = job.terms * job.term_tiles;
    int fit = kRoom / kTokens / job.staged_tile_bytes;
    if (fit < all_tiles && fit > job.slices()) fit -= fit % job.slices();
    job.staged_tiles = std::min(fit, all_tiles);
    staged_bytes = std::max(staged_bytes,
                            kTokens * job.staged_tiles * job.staged_tile_bytes);
    job.token_groups = DivideRoundingUp(job.out.rows, kTokens);
    job.first_block = blocks;
    blocks +=
        job.token_groups * DivideRoundingUp(job.weights.rows, job.block_rows());
  }
  Launch(
      device, MatVecKernel<kArch, kTokens>,
      {dim3(blocks), kThreads, int64_t{sizeof(Shared<kTokens>)} + staged_bytes},
      launch);
}

template <Arch kArch>
void LaunchProducts(Device& device, std::span<const MatVec> products) {
  Jobs launch = {};
  int tokens = 1;
  bool routed = false;
  for (const MatVec& product : products) {
    if (product.weights.rows == 0 || product.out.rows == 0) continue;
    launch.jobs[launch.count++] = Describe<DotFor<kArch>>(product);
    tokens = std::max(tokens, product.out.rows);
    routed = routed || product.routes.data != nullptr;
  }
  ChooseSlices(device, std::span(launch.jobs, launch.count));
  // Routed tokens have no weights in common.
  if (routed || tokens == 1) return LaunchJobs<kArch, 1>(device, launch);
  if (tokens == 2) return LaunchJobs<kArch, 2>(device, launch);
  LaunchJobs<kArch, 4>(device, launch);
}

}  // namespace

void MatVecs(Device& device, std::span<const MatVec> products) {
  while (!products.empty()) {
    const auto some =
        products.first(std::min<size_t>(products.size(), kMaxJobs));
    WithArch(device.arch,
             [&]<Arch kArch>() { LaunchProducts<kArch>(device, some); });
    products = products.subspan(some.size());
  }
}

}  // namespace motley::cuda
