#include "kernels/cuda/pack.h"

#include <algorithm>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/packed.h"

namespace motley::cuda {
namespace {

// A tile under construction.
template <typename Format>
struct TileBits {
  // `value` must not straddle two words.
  __device__ void Put(int piece, int bit, uint32_t value) {
    words[piece * 4 + bit / 32] |= value << bit % 32;
  }
  __device__ void Put(int piece, int bit, Half value) {
    Put(piece, bit, static_cast<uint32_t>(value));
  }

  // Spreads the `bits` low bits of weight i over the bytes of words.
  __device__ void PutInterleaved(int piece, int bits, int i, uint32_t value) {
    const int before = i / 4 * bits;  // Bits in this byte of all words.
    Put(piece, before / 8 * 32 + i % 4 * 8 + before % 8,
        value & ((1 << bits) - 1));
  }

  __device__ void PutSixBits(int index, uint32_t value) {
    if (index < 12) return Put(0, 32 + index * 8, value);
    for (int word = 0; word < 3; ++word) {
      Put(0, 32 + word * 32 + (index - 12) * 8 + 6, value >> 2 * word & 3);
    }
  }

  uint32_t words[CardTile<Format>::kPieces * 4] = {};
  Half tail = {};
};

// Adds the `index`th block of a tile.
template <Quantised Format>
__device__ void PutBlock(const typename Format::Block& block, int index,
                         TileBits<Format>& tile) {
  const auto unpacked = Format::Unpack(block);
  if constexpr (Format::kHasMins) {
    tile.Put(0, 0, unpacked.scale);
    tile.Put(0, 16, unpacked.min_scale);
    for (int g = 0; g < Format::kGroups; ++g) {
      tile.PutSixBits(g, unpacked.group_scales[g]);
      tile.PutSixBits(Format::kGroups + g, unpacked.group_mins[g]);
    }
  } else if constexpr (Format::kGroups > 1) {
    tile.tail = unpacked.scale;
    for (int g = 0; g < Format::kGroups; ++g) {
      tile.Put(0, g * 8, static_cast<uint8_t>(unpacked.group_scales[g]));
    }
  } else {
    tile.Put(0, index * 16, unpacked.scale);
  }

  constexpr int kLowBits = Format::kBits == 8 ? 8 : 4;
  for (int i = 0; i < Format::kWeights; ++i) {
    const int weight = index * Format::kWeights + i;
    tile.PutInterleaved(1, kLowBits, weight, unpacked.codes[i]);
    if constexpr (Format::kBits > kLowBits) {
      tile.PutInterleaved(kHighPiece, Format::kBits - kLowBits, weight,
                          unpacked.codes[i] >> kLowBits);
    }
  }
}

template <typename Format>
__device__ void PutBlock(const typename Format::Block& weight, int index,
                         TileBits<Format>& tile) {
  if constexpr (Format::kType == TensorType::kF32) {
    tile.Put(0, index * 32, __float_as_uint(weight));
  } else {
    tile.Put(0, index * 16, static_cast<uint32_t>(weight));
  }
}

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

  constexpr int kBlocks = Tile::kCols / Format::kWeights;
  const int row_blocks = weights.cols / Format::kWeights;
  TileBits<Format> bits;
  for (int b = 0; b < min(kBlocks, row_blocks - tile * kBlocks); ++b) {
    PutBlock(stored[index * row_blocks + tile * kBlocks + b], b, bits);
  }

  const TileAddress<Format> to(weights, (first + index) / padded_rows, row,
                               tile);
  for (int piece = 0; piece < Tile::kPieces; ++piece) {
    const uint32_t* words = &bits.words[piece * 4];
    const_cast<uint4*>(to.pieces)[piece * kPanelRows] = {words[0], words[1],
                                                         words[2], words[3]};
  }
  if constexpr (Tile::kTailBytes > 0) *const_cast<Half*>(to.tail) = bits.tail;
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
