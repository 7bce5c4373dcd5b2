// How much of a card's memory things take. It is only arithmetic, so that the
// planner can use it without CUDA; kernels/cuda/ allocates by the same figures.

#ifndef MOTLEY_KERNELS_CARD_MEMORY_H_
#define MOTLEY_KERNELS_CARD_MEMORY_H_

#include <algorithm>
#include <cstdint>

#include "base/units.h"
#include "kernels/operands.h"
#include "kernels/quant/formats.h"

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

template <typename Format>
struct CardTile {
  static constexpr int kPieces = 8;
  static constexpr int kCols =
      kPieces * kPieceBytes / sizeof(typename Format::Block);
  static constexpr int kTailBytes = 0;
};

template <Quantised Format>
struct CardTile<Format> {
  static constexpr int kCols = 256;
  // One piece has the scales. If 16 group scales fill it, the block's own scale
  // is kept behind the panel's pieces.
  static constexpr int kPieces = kCols * Format::kBits / 8 / kPieceBytes + 1;
  static constexpr int kTailBytes = Format::kGroups == 16 ? sizeof(Half) : 0;
};

template <typename Format>
constexpr int64_t CardPanelBytes(int cols) {
  using Tile = CardTile<Format>;
  // Memory is read in sectors of 32 bytes.
  return RoundUp(int64_t{DivideRoundingUp(cols, Tile::kCols)} * kPanelRows *
                     (Tile::kPieces * kPieceBytes + Tile::kTailBytes),
                 32);
}

constexpr int64_t CardMatrixBytes(TensorType type, int rows, int cols) {
  int64_t panel_bytes = 0;
  WithFormat(type, [&]<typename Format>(Format) {
    panel_bytes = CardPanelBytes<Format>(cols);
  });
  return DivideRoundingUp(rows, kPanelRows) * panel_bytes;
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
