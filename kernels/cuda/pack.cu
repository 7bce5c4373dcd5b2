#include "kernels/cuda/pack.h"

#include <algorithm>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/tile_builder.h"

namespace motley::cuda {
namespace {

// Rows are counted through all matrices, with the padding of each. `stored` has
// `count` of them from `first` on, both whole panels. A thread takes a tile.
template <typename Format>
__global__ void PackKernel(const typename Format::Block* stored, int64_t first,
                           int count, Weights weights) {
  using Tile = CardTile<Format>;
  const int tiles = DivideRoundingUp(weights.cols, Tile::kCols);
  const int tile = Item() / kPanelRows % tiles;
  const int64_t index =
      Item() / kPanelRows / tiles * kPanelRows + Item() % kPanelRows;
  const int padded_rows = RoundUp(weights.rows, kPanelRows);
  const int row = (first + index) % padded_rows;
  if (index >= count || row >= weights.rows) return;

  constexpr int kBlocks = Tile::kBlocks;
  const int row_blocks = weights.cols / Format::kWeights;
  TileBuilder<Format> builder;
#pragma unroll 1
  for (int b = 0; b < min(kBlocks, row_blocks - tile * kBlocks); ++b) {
    const auto& block = stored[index * row_blocks + tile * kBlocks + b];
    if constexpr (Quantised<Format>) {
      builder.PutBlock(b, Format::Pack(Format::Unpack(block)));
    } else {
      builder.PutFloat(b, block);
    }
  }
  builder.Store(
      TileAddress<Format>(weights, (first + index) / padded_rows, row, tile));
}

void PackRows(Device& device, int64_t first, int count, Weights weights) {
  WithFormat(weights.type, [&]<typename Format>(Format) {
    const int tiles = DivideRoundingUp(weights.cols, CardTile<Format>::kCols);
    Launch(device, PackKernel<Format>, GridFor(int64_t{count} * tiles),
           reinterpret_cast<typename Format::Block*>(device.workspace.data),
           first, count, weights);
  });
}

}  // namespace

Weights Pack(Device& device, Transfers& transfers, const WeightSource& source,
             std::byte* zeroed) {
  const Weights weights = {source.type, zeroed, source.matrices, source.rows(),
                           source.cols};
  const int64_t row_bytes = source.row_bytes();
  const int64_t padded_rows = RoundUp(weights.rows, kPanelRows);
  const int64_t room =
      device.workspace.bytes / row_bytes / kPanelRows * kPanelRows;
  if (room == 0) {
    device.Fail("load weights", "their rows are too long");
    return weights;
  }

  int64_t first = 0;  // The workspace holds rows from this one on.
  for (int64_t matrix = 0; matrix < source.matrices; ++matrix) {
    int64_t next = matrix * padded_rows;
    for (Range rest : source.row_ranges) {
      while (rest.size() > 0) {
        if (next == first + room) {
          PackRows(device, first, room, weights);
          first = next;
        }
        const int count = std::min<int64_t>(rest.size(), first + room - next);
        transfers.Upload(
            source.data +
                (matrix * source.stored_rows + rest.begin) * row_bytes,
            count * row_bytes,
            device.workspace.data + (next - first) * row_bytes);
        rest.begin += count;
        next += count;
      }
    }
  }
  PackRows(device, first, source.matrices * padded_rows - first, weights);
  return weights;
}

}  // namespace motley::cuda
