// How much of a card's memory things take. It is only arithmetic, so that the
// planner can use it without CUDA; kernels/cuda/ allocates by the same figures.

#ifndef MOTLEY_KERNELS_CARD_MEMORY_H_
#define MOTLEY_KERNELS_CARD_MEMORY_H_

#include <algorithm>
#include <cstdint>

#include "base/units.h"
#include "kernels/operands.h"
#include "kernels/quant/format.h"

namespace motley {

// What one allocation of `bytes` takes.
constexpr int64_t CardBlockBytes(int64_t bytes) { return RoundUp(bytes, 256); }

// What a worker's self-check takes, and gives back before the worker loads.
inline constexpr int64_t kSelfCheckBytes = 24 * kMiB;

// --- Weights. kernels/cuda/packed.h has the order of their bits. ---

// A matrix is cut into panels of rows, and each row into tiles of columns; the
// last of each is padded with zeros. A row's tile is made of 16-byte pieces.
inline constexpr int kPanelRows = 8;
inline constexpr int kPieceBytes = 16;

// A tile has eight pieces of floats, or 256 quantised weights. What does not
// fill a piece is its tail.
constexpr int CardTileCols(int block_weights, int packed_bytes) {
  return block_weights == 1 ? 8 * kPieceBytes / packed_bytes : 256;
}
constexpr int CardTileWords(int block_weights, int packed_bytes) {
  return DivideRoundingUp(
      CardTileCols(block_weights, packed_bytes) / block_weights * packed_bytes,
      4);
}
constexpr int64_t CardPanelBytes(int block_weights, int packed_bytes,
                                 int cols) {
  return int64_t{DivideRoundingUp(cols,
                                  CardTileCols(block_weights, packed_bytes))} *
         kPanelRows * 4 * CardTileWords(block_weights, packed_bytes);
}

template <typename Format>
struct CardTile {
  static constexpr int kCols =
      CardTileCols(Format::kWeights, Format::kPackedBytes);
  static constexpr int kBlocks = kCols / Format::kWeights;
  static constexpr int kWords =
      CardTileWords(Format::kWeights, Format::kPackedBytes);
  static constexpr int kPieces = kWords / 4;
  static constexpr int kTailWords = kWords % 4;

  static constexpr int64_t PanelBytes(int cols) {
    return CardPanelBytes(Format::kWeights, Format::kPackedBytes, cols);
  }
};

inline int64_t CardMatrixBytes(TensorType type, int rows, int cols) {
  const TypeInfo& info = InfoOf(type);
  return DivideRoundingUp(rows, kPanelRows) *
         CardPanelBytes(info.block_weights, info.packed_bytes, cols);
}

// --- The workspace, which primitives use one after the other. ---

// Converted inputs, routes sorted by expert, and some rows of a matrix:
// unpacked for cuBLAS, or on their way from the file.
constexpr int64_t ProductWorkspaceBytes(const WorkBounds& bounds) {
  return 5 * bounds.rows * bounds.input_values_per_row +
         std::clamp(4 * bounds.matrix_weights, kMiB, 64 * kMiB) + 64 * kKiB;
}

// A partial result for each part of the context.
constexpr int64_t AttentionWorkspaceBytes(const WorkBounds& bounds) {
  return int64_t{5} * kDecodeRows * 64 * bounds.input_values_per_row;
}

// The sampler takes so many rows at a time.
inline constexpr int kSamplerRows = 32;

// For each row, 8 bytes a token and a little more, 16 bytes for each bias and
// each recent token, and the results.
constexpr int64_t SamplerWorkspaceBytes(const WorkBounds& bounds) {
  return std::min(bounds.sequences, int{kSamplerRows}) *
         (int64_t{33} * bounds.vocabulary / 4 + 528 * kKiB);
}

// These are never lent to another use.
inline constexpr int64_t kBlasWorkspaceBytes = 4 * kMiB;
inline constexpr int kCounters = 4096;

// All that Backend::ReserveWorkspace() takes.
constexpr int64_t CardWorkspaceBytes(const WorkBounds& bounds) {
  return kBlasWorkspaceBytes + kCounters * int64_t{sizeof(uint32_t)} +
         CardBlockBytes(std::max(
             {ProductWorkspaceBytes(bounds), AttentionWorkspaceBytes(bounds),
              bounds.vocabulary > 0 ? SamplerWorkspaceBytes(bounds) : 0}));
}

}  // namespace motley

#endif  // MOTLEY_KERNELS_CARD_MEMORY_H_
