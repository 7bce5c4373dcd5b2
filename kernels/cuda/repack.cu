#include "kernels/cuda/repack.h"

#include "kernels/cpu/layout.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/tile_builder.h"

namespace motley::cuda {
namespace {

// One row of a CPU's block.
template <Quantised Format>
__device__ __forceinline__ auto RowOf(const std::byte* panel_block, int row) {
  static_assert(sizeof(cpu::PackedBlock<Format>) ==
                cpu::kPanelRows * Format::kPackedBytes);
  const auto& block =
      *reinterpret_cast<const cpu::PackedBlock<Format>*>(panel_block);
  typename Format::Packed packed;
  packed.scale = block.scale[row];
  if constexpr (Format::kHasMins) packed.min_scale = block.min_scale[row];
#pragma unroll
  for (int i = 0; i < Format::kWords; ++i) {
    packed.words[i] = block.words[cpu::PackedBlock<Format>::PlaceOf(i)][row];
  }
  return packed;
}

// Walks along a row, from slice to slice.
template <typename Format>
class RowCursor {
 public:
  __device__ RowCursor(const Cargo& cargo, int matrix, int row)
      : cargo_(cargo), matrix_(matrix), row_(row) {}

  // Columns must not decrease.
  __device__ __forceinline__ const std::byte* PanelBlockAt(int col) {
    if (col >= cols_.end) Enter(col);
    return panel_ + (col - cols_.begin) / Format::kWeights * cpu::kPanelRows *
                        Format::kPackedBytes;
  }
  __device__ int lane() const { return lane_; }

 private:
  __device__ __forceinline__ void Enter(int col) {
    int s = 0;
    while (!cargo_.slices[s].rows.Contains(row_) ||
           !cargo_.slices[s].cols.Contains(col)) {
      ++s;
    }
    const HostedSlice& slice = cargo_.slices[s];
    const int row = row_ - slice.rows.begin;
    cols_ = slice.cols;
    lane_ = row % cpu::kPanelRows;
    panel_ = slice.data + matrix_ * slice.matrix_bytes +
             int64_t{row - lane_} * (cols_.size() / Format::kWeights) *
                 Format::kPackedBytes;
  }

  const Cargo& cargo_;
  int matrix_;
  int row_;
  Range cols_;
  int lane_ = 0;
  const std::byte* panel_ = nullptr;
};

// A thread takes a tile, and neighbours take neighbouring rows: in both layouts
// those lie side by side.
template <typename Format>
__global__ void RepackKernel(const Cargo from, Weights to) {
  using Builder = TileBuilder<Format>;
  const int rows = RoundUp(to.rows, kPanelRows);
  const int item = Item();
  const int tile = item / rows;
  const int row = item % rows;
  const int first_col = tile * Builder::Tile::kCols;
  if (first_col >= to.cols) return;

  Builder builder;
  RowCursor<Format> cursor(from, blockIdx.y, row);
#pragma unroll
  for (int b = 0; b < Builder::Tile::kBlocks; ++b) {
    const int col = first_col + b * Format::kWeights;
    if (row >= to.rows || col >= to.cols) continue;
    const auto* block = cursor.PanelBlockAt(col);
    if constexpr (Quantised<Format>) {
      builder.PutBlock(b, RowOf<Format>(block, cursor.lane()));
    } else {
      builder.PutFloat(b, reinterpret_cast<const typename Format::Block*>(
                              block)[cursor.lane()]);
    }
  }
  builder.Store(TileAddress<Format>(to, blockIdx.y, row, tile));
}

}  // namespace

void Repack(Device& device, const Cargo& from, Weights to) {
  WithFormat(to.type, [&]<typename Format>(Format) {
    Grid grid = GridFor(int64_t{RoundUp(to.rows, kPanelRows)} *
                        DivideRoundingUp(to.cols, CardTile<Format>::kCols));
    grid.blocks.y = to.matrices;
    Launch(device, RepackKernel<Format>, grid, from, to);
  });
}

}  // namespace motley::cuda
