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

  __device__ void PutFloat(int index, typename Format::Block weight) {
    if constexpr (Format::kType == TensorType::kF32) {
      words_[index] = __float_as_uint(weight);
    } else {
      PutHalf(index, weight);
    }
  }

  // `block` is like a Format::Packed.
  __device__ __forceinline__ void PutBlock(int index, const auto& block) {
#pragma unroll
    for (int i = 0; i < Format::kWords; ++i) {
      words_[index * Format::kWords + i] = block.words[i];
    }
    const int half = 2 * Tile::kBlocks * Format::kWords +
                     (Format::kHasMins ? 2 * index : index);
    PutHalf(half, block.scale);
    if constexpr (Format::kHasMins) PutHalf(half + 1, block.min_scale);
  }

  __device__ __forceinline__ void Store(const TileAddress<Format>& to) const {
#pragma unroll
    for (int piece = 0; piece < Tile::kPieces; ++piece) {
      const_cast<uint4*>(to.pieces)[piece * kPanelRows] = {
          words_[4 * piece], words_[4 * piece + 1], words_[4 * piece + 2],
          words_[4 * piece + 3]};
    }
#pragma unroll
    for (int i = 4 * Tile::kPieces; i < Tile::kWords; ++i) {
      *const_cast<uint32_t*>(to.WordAt(i)) = words_[i];
    }
  }

 private:
  __device__ void PutHalf(int index, auto value) {
    words_[index / 2] |= static_cast<uint32_t>(value) << index % 2 * 16;
  }

  uint32_t words_[Tile::kWords] = {};
};

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_TILE_BUILDER_H_
