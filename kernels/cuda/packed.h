// The order of weights in a card's memory, and how kernels read them.
//
// A matrix is its panels, and a panel is [tiles][pieces][kPanelRows] pieces of
// 16 bytes and then [tiles][kPanelRows] tails; kernels/card_memory.h has the
// sizes. So eight neighbouring threads that each take a row read whole 128-byte
// lines, and no sum crosses threads.
//
// A tile of floats holds them in order. A quantised tile has these pieces:
//
//   scales  8 halves, one a block; or 16 signed group scales; or, if there are
//           minimums, two halves and 16 numbers of six bits (see TileScales)
//   low     8-bit codes in order. Of shorter codes the low four bits: byte b of
//           word w has weight 8w + b, and above it weight 8w + 4 + b
//   high    the n bits above those: byte b of word w has, lowest first, weights
//           4q + b for the 8 / n quads q from 8w / n on

#ifndef MOTLEY_KERNELS_CUDA_PACKED_H_
#define MOTLEY_KERNELS_CUDA_PACKED_H_

#include <cstdint>

#include "kernels/card_memory.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/operands.h"
#include "kernels/quant/formats.h"

namespace motley::cuda {

inline constexpr uint32_t kEachByte = 0x01010101;
inline constexpr int kHighPiece = 9;  // Where the high bits start.

__device__ __forceinline__ uint32_t WordOf(const uint4& piece, int index) {
  if (index < 2) return index == 0 ? piece.x : piece.y;
  return index == 2 ? piece.z : piece.w;
}

// The panel that has `row`. Old cards multiply 16 bits at a time, so only the
// last product here is wide.
__device__ __forceinline__ const uint4* PanelOf(const Weights& weights,
                                                uint32_t panel_bytes,
                                                unsigned matrix, unsigned row) {
  const unsigned panel =
      matrix * DivideRoundingUp<unsigned>(weights.rows, kPanelRows) +
      row / kPanelRows;
  return reinterpret_cast<const uint4*>(weights.data +
                                        uint64_t{panel} * panel_bytes);
}

// Where one row's tile is.
template <typename Format>
struct TileAddress {
  using Tile = CardTile<Format>;

  TileAddress() = default;
  // `row` may be in the padding of the last panel.
  __device__ TileAddress(const Weights& weights, int matrix, unsigned row,
                         int tile)
      : TileAddress(
            PanelOf(weights, CardPanelBytes<Format>(weights.cols), matrix, row),
            DivideRoundingUp(weights.cols, Tile::kCols), row, tile) {}
  // `tiles` is how many a row has.
  __device__ TileAddress(const uint4* panel, int tiles, unsigned row, int tile)
      : pieces(panel + (tile * Tile::kPieces * kPanelRows + row % kPanelRows)),
        tail(reinterpret_cast<const Half*>(panel +
                                           tiles * Tile::kPieces * kPanelRows) +
             (tile * kPanelRows + row % kPanelRows)) {}

  // Moves along the row.
  __device__ void Advance(int tiles) {
    pieces += tiles * Tile::kPieces * kPanelRows;
    if constexpr (Tile::kTailBytes > 0) tail += tiles * kPanelRows;
  }

  __device__ uint4 operator[](int piece) const {
    return pieces[piece * kPanelRows];
  }
  __device__ Half LoadTail() const {
    if constexpr (Tile::kTailBytes > 0) return *tail;
    return Half{};
  }

  const uint4* pieces;
  const Half* tail;
};

// The scales of a quantised tile. Weight i, in group g = i / Format::kGroup, is
//
//   scale() * GroupScale(g) * (code - Format::kZero) - min_scale() *
//   GroupMin(g)
//
// The six-bit numbers are 8 group scales and 8 minimums. Words 1 to 3 have the
// first 12 in the low bits of their bytes. The top two bits of byte b of these
// words, lowest first, make number 12 + b.
template <Quantised Format>
struct TileScales {
  __device__ float scale() const {
    if constexpr (Format::kHasMins) return WidenPair(piece.x).x;
    return Format::kGroups > 1 ? Widen(tail) : 1;
  }
  __device__ float min_scale() const {
    return Format::kHasMins ? WidenPair(piece.x).y : 0;
  }

  __device__ float GroupScale(int g) const {
    if constexpr (Format::kHasMins) {
      return Byte(g < 4 ? piece.y : piece.z, g % 4, 63);
    } else if constexpr (Format::kGroups > 1) {
      return static_cast<int8_t>(WordOf(piece, g / 4) >> g % 4 * 8);
    } else {
      return Widen(static_cast<Half>(WordOf(piece, g / 2) >> g % 2 * 16));
    }
  }
  __device__ float GroupMin(int g) const {
    if constexpr (!Format::kHasMins) return 0;
    const uint32_t tops = (piece.y >> 6 & 3 * kEachByte) |
                          (piece.z >> 4 & 12 * kEachByte) |
                          (piece.w >> 2 & 48 * kEachByte);
    return Byte(g < 4 ? piece.w : tops, g % 4, 63);
  }

  // Masking the word first leaves one conversion from a byte for each number.
  __device__ static float Byte(uint32_t word, int index, uint32_t mask) {
    return static_cast<uint8_t>((word & mask * kEachByte) >> index * 8);
  }

  uint4 piece;  // Piece 0.
  Half tail;
};

// The codes of weights 4 * quad to 4 * quad + 3 of a tile, one a byte.
// `pieces` is a TileAddress, or an array that the pieces have been loaded into.
template <Quantised Format, typename Pieces>
__device__ __forceinline__ uint32_t CodesOf(const Pieces& pieces, int quad) {
  if constexpr (Format::kBits == 8) {
    return WordOf(pieces[1 + quad / 4], quad % 4);
  } else {
    constexpr int kHighBits = Format::kBits - 4;
    const uint32_t low = WordOf(pieces[1 + quad / 8], quad / 2 % 4);
    uint32_t codes = low >> quad % 2 * 4 & 15 * kEachByte;
    if constexpr (kHighBits > 0) {
      const int word = quad * kHighBits / 8;
      const int bit = quad * kHighBits % 8;
      const uint32_t high = WordOf(pieces[kHighPiece + word / 4], word % 4);
      codes |= (bit < 4 ? high << (4 - bit) : high >> (bit - 4)) &
               ((1 << Format::kBits) - 16) * kEachByte;
    }
    return codes;
  }
}

// Weights 4 * quad to 4 * quad + 3 of a tile of floats.
template <typename Format, typename Pieces>
__device__ __forceinline__ float4 FloatsOf(const Pieces& pieces, int quad) {
  if constexpr (Format::kType == TensorType::kF32) {
    const uint4 piece = pieces[quad];
    return {__uint_as_float(piece.x), __uint_as_float(piece.y),
            __uint_as_float(piece.z), __uint_as_float(piece.w)};
  } else {
    const uint4 piece = pieces[quad / 2];
    const uint32_t a = quad % 2 == 0 ? piece.x : piece.z;
    const uint32_t b = quad % 2 == 0 ? piece.y : piece.w;
    if constexpr (Format::kType == TensorType::kF16) {
      return {WidenPair(a).x, WidenPair(a).y, WidenPair(b).x, WidenPair(b).y};
    } else {
      return {__uint_as_float(a << 16), __uint_as_float(a & 0xffff0000),
              __uint_as_float(b << 16), __uint_as_float(b & 0xffff0000)};
    }
  }
}

// Byte `index` of `codes` as a float, without the slow conversion instruction:
// it becomes the last bits of 2^23.
__device__ __forceinline__ float CodeAsFloat(uint32_t codes, int index,
                                             int zero) {
  return __uint_as_float(__byte_perm(codes, 0x4b000000, 0x7440 + index)) -
         (0x1p23F + static_cast<float>(zero));
}

// Weights 4 * quad to 4 * quad + 3 of a tile of any format.
template <typename Format>
__device__ __forceinline__ float4 WeightsOf(const TileAddress<Format>& tile,
                                            int quad) {
  if constexpr (Quantised<Format>) {
    const TileScales<Format> scales = {tile[0], tile.LoadTail()};
    const int g = 4 * quad / Format::kGroup;
    const float scale = scales.scale() * scales.GroupScale(g);
    const float offset = -scales.min_scale() * scales.GroupMin(g);
    const uint32_t codes = CodesOf<Format>(tile, quad);
    const auto weight = [&](int i) {
      return fmaf(scale, CodeAsFloat(codes, i, Format::kZero), offset);
    };
    return {weight(0), weight(1), weight(2), weight(3)};
  } else {
    return FloatsOf<Format>(tile, quad);
  }
}

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_PACKED_H_
