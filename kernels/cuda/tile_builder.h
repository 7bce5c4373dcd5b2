// Writes the layout that packed.h describes.

#ifndef MOTLEY_KERNELS_CUDA_TILE_BUILDER_H_
#define MOTLEY_KERNELS_CUDA_TILE_BUILDER_H_

#include <cstdint>

#include "kernels/cuda/packed.h"

namespace motley::cuda {

// One row's tile, which starts as zeros.
template <typename Format>
class TileBuilder {
 public:
  using Tile = CardTile<Format>;
  static constexpr int kBlocks = Tile::kCols / Format::kWeights;

  __device__ void PutFloat(int index, typename Format::Block weight) {
    if constexpr (Format::kType == TensorType::kF32) {
      Put(0, index * 32, __float_as_uint(weight));
    } else {
      Put(0, index * 16, static_cast<uint32_t>(weight));
    }
  }

  // `block` gives its scale() and min_scale(), and small numbers four to a
  // word: Groups(i) has the group scales and then any minimums, and Codes(i)
  // the codes.
  template <typename Reader>
  __device__ __forceinline__ void PutBlock(int index, const Reader& block) {
    if constexpr (Format::kHasMins) {
      Put(0, 0, static_cast<uint32_t>(block.scale()));
      Put(0, 16, static_cast<uint32_t>(block.min_scale()));
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        words_[1 + i] =
            block.Groups(i) | (block.Groups(3) >> 2 * i & 3 * kEachByte) << 6;
      }
    } else if constexpr (Format::kGroups > 1) {
      tail_ = block.scale();
#pragma unroll
      for (int i = 0; i < 4; ++i) words_[i] = block.Groups(i);
    } else {
      Put(0, index * 16, static_cast<uint32_t>(block.scale()));
    }

    constexpr int kQuads = Format::kWeights / 4;
    constexpr int kLowBits = Format::kBits == 8 ? 8 : 4;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const uint32_t codes = block.Codes(i);
      PutQuad(1, kLowBits, index * kQuads + i, codes);
      if constexpr (Format::kBits > kLowBits) {
        PutQuad(kHighPiece, Format::kBits - kLowBits, index * kQuads + i,
                codes >> kLowBits);
      }
    }
  }

  __device__ __forceinline__ void Store(const TileAddress<Format>& to) const {
#pragma unroll
    for (int piece = 0; piece < Tile::kPieces; ++piece) {
      const_cast<uint4*>(to.pieces)[piece * kPanelRows] = {
          words_[4 * piece], words_[4 * piece + 1], words_[4 * piece + 2],
          words_[4 * piece + 3]};
    }
    if constexpr (Tile::kTailBytes > 0) *const_cast<Half*>(to.tail) = tail_;
  }

 private:
  // `value` must not straddle two words.
  __device__ void Put(int piece, int bit, uint32_t value) {
    words_[piece * 4 + bit / 32] |= value << bit % 32;
  }

  // Takes the `bits` low bits of each byte.
  __device__ void PutQuad(int piece, int bits, int quad, uint32_t codes) {
    const int before = quad * bits;  // Bits in one byte of all words.
    Put(piece, before / 8 * 32 + before % 8,
        codes & ((1 << bits) - 1) * kEachByte);
  }

  uint32_t words_[Tile::kPieces * 4] = {};
  Half tail_ = {};
};

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_TILE_BUILDER_H_
