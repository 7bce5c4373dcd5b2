// The order of weights in a card's memory, and how kernels read them.
//
// A matrix is its panels, and a panel is [tiles][pieces][kPanelRows] pieces of
// 16 bytes and then [tiles][tail words][kPanelRows] words;
// kernels/card_memory.h has the sizes. So eight neighbouring threads that each
// take a row read whole 128-byte lines, and no sum crosses threads.
//
// A tile of floats holds them in order. A quantised tile has its blocks' packed
// words, and then each block's scale, with its min_scale if it has one.

#ifndef MOTLEY_KERNELS_CUDA_PACKED_H_
#define MOTLEY_KERNELS_CUDA_PACKED_H_

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <type_traits>

#include "kernels/card_memory.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/operands.h"
#include "kernels/quant/formats.h"

namespace motley::cuda {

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

// Some words in registers. An index need not be a constant.
template <int kCount>
struct Bundle {
  __device__ __forceinline__ uint32_t operator[](int index) const {
    uint32_t word = words[0];
#pragma unroll
    for (int i = 1; i < kCount; ++i) word = index == i ? words[i] : word;
    return word;
  }

  uint32_t words[kCount];
};

// Where one row's tile is.
template <typename Format>
struct TileAddress {
  using Tile = CardTile<Format>;

  TileAddress() = default;
  // `row` may be in the padding of the last panel.
  __device__ TileAddress(const Weights& weights, int matrix, unsigned row,
                         int tile)
      : TileAddress(
            PanelOf(weights, Tile::PanelBytes(weights.cols), matrix, row),
            DivideRoundingUp(weights.cols, Tile::kCols), row, tile) {}
  // `tiles` is how many a row has.
  __device__ TileAddress(const uint4* panel, int tiles, unsigned row, int tile)
      : pieces(panel + (tile * Tile::kPieces * kPanelRows + row % kPanelRows)),
        tail(reinterpret_cast<const uint32_t*>(panel + tiles * Tile::kPieces *
                                                           kPanelRows) +
             (tile * Tile::kTailWords * kPanelRows + row % kPanelRows)) {}

  // Moves along the row.
  __device__ void Advance(int tiles) {
    pieces += tiles * Tile::kPieces * kPanelRows;
    tail += tiles * Tile::kTailWords * kPanelRows;
  }

  __device__ uint4 operator[](int piece) const {
    return pieces[piece * kPanelRows];
  }

  __device__ __forceinline__ const uint32_t* WordAt(unsigned index) const {
    if (Tile::kTailWords > 0 && index >= 4 * Tile::kPieces) {
      return tail + index % 4 * kPanelRows;
    }
    return reinterpret_cast<const uint32_t*>(pieces + index / 4 * kPanelRows) +
           index % 4;
  }

  // `first` and kCount are multiples of kAlign.
  template <int kCount, int kAlign>
  __device__ __forceinline__ Bundle<kCount> Words(unsigned first) const {
    constexpr int kStep = kAlign == 2 && Tile::kTailWords > 1 ? 1 : kAlign;
    Bundle<kCount> out;
#pragma unroll
    for (int i = 0; i < kCount; i += kStep) {
      const uint4* piece = pieces + (first + i) / 4 * kPanelRows;
      if constexpr (kStep == 4) {
        const uint4 four = __ldg(piece);
#pragma unroll
        for (int j = 0; j < 4; ++j) out.words[i + j] = WordOf(four, j);
      } else if constexpr (kStep == 2) {
        const uint2 two =
            __ldg(reinterpret_cast<const uint2*>(piece) + (first + i) / 2 % 2);
        out.words[i] = two.x;
        out.words[i + 1] = two.y;
      } else {
        out.words[i] = __ldg(WordAt(first + i));
      }
    }
    return out;
  }

  // Asks for the tail, and the pieces from `first` on.
  __device__ __forceinline__ void Announce(int first) const {
#pragma unroll
    for (int p = first; p < Tile::kPieces; ++p)
      Prefetch(pieces + p * kPanelRows);
#pragma unroll
    for (int i = 0; i < Tile::kTailWords; ++i) Prefetch(tail + i * kPanelRows);
  }

  const uint4* pieces;
  const uint32_t* tail;
};

// A tile in registers, for code whose indices are all constants. All loads go
// out before any is needed.
template <Quantised Format>
struct LoadedTile {
  using Tile = CardTile<Format>;

  __device__ __forceinline__ explicit LoadedTile(
      const TileAddress<Format>& address) {
#pragma unroll
    for (int p = 0; p < Tile::kPieces; ++p) {
      const uint4 piece = address[p];
#pragma unroll
      for (int i = 0; i < 4; ++i) words[4 * p + i] = WordOf(piece, i);
    }
#pragma unroll
    for (int i = 4 * Tile::kPieces; i < Tile::kWords; ++i) {
      words[i] = *address.WordAt(i);
    }
  }

  template <int kCount, int kAlign>
  __device__ __forceinline__ const uint32_t* Words(unsigned first) const {
    return words + first;
  }

  uint32_t words[Tile::kWords];
};

template <typename Grid>
__device__ const Entries<Grid> kEntriesOnCard = MakeEntries<Grid>();

// Reads one block of a tile, as kernels/quant/format.h asks.
template <Quantised Format, typename Source>
struct BlockReader {
  using Word = uint32_t;

  template <int kCount>
  __device__ __forceinline__ auto Take(unsigned first) const {
    constexpr int kBlockAlign = Format::kWeights == 256 ? 4 : Format::kWords;
    constexpr int kAlign = std::gcd(std::gcd(kCount, 4), kBlockAlign);
    return tile.template Words<kCount, kAlign>(block * Format::kWords + first);
  }

  // The mask changes nothing, but tells the compiler which bits are clear.
  template <typename Grid>
  __device__ __forceinline__ static Word LookUp(Word index) {
    const Word entry = __ldg(&kEntriesOnCard<Grid>.words[index]);
    return Grid::kWidth == 8 ? entry & 0x33333333 : entry;
  }

  // The compiler shares all but the last steps between a word's two quads.
  template <typename Levels>
  __device__ __forceinline__ static Word Translate(Word nibbles, int high) {
    constexpr uint32_t kTable[] = {Levels::CodeQuad(0), Levels::CodeQuad(1),
                                   Levels::CodeQuad(2), Levels::CodeQuad(3)};
    constexpr uint32_t kUnused = Levels::kZero * kEachByte;
    const auto order = [&](Word first, Word second) {
      return __byte_perm(first, second, 0x6420 + 0x1111 * high);
    };
    if constexpr (kTable[1] == kUnused && kTable[3] == kUnused) {
      // A point has two bits for each weight, so one permutation has them all.
      const Word picks = (nibbles & 0x33333333) | (nibbles >> 1 & 0x44444444);
      return order(Permute(kTable[0], kTable[2], picks),
                   Permute(kTable[0], kTable[2], picks >> 16));
    } else {
      // With top bits clear, each half of the table gives 0 for the other's.
      constexpr uint32_t kLow = 127 * kEachByte;
      const Word others = nibbles ^ 0x88888888;
      const auto four = [&](int shift) {
        return Permute(kTable[0] & kLow, kTable[1] & kLow, nibbles >> shift) |
               Permute(kTable[2] & kLow, kTable[3] & kLow, others >> shift);
      };
      // Where codes have a top bit, it is their nibble's.
      constexpr uint32_t kTop = Levels::kBits == 8 ? ~kLow : 0;
      static_assert(((kTable[0] | kTable[1]) & ~kLow) == 0 &&
                    (kTable[2] & ~kLow) == kTop && (kTable[3] & ~kLow) == kTop);
      return order(four(0), four(16)) | (nibbles << (4 - 4 * high) & kTop);
    }
  }

  const Source& tile;
  unsigned block;
};

// A function from a quad's place in run `run` of a tile to its codes. `tile` is
// a TileAddress or a LoadedTile.
template <Quantised Format, typename Source>
__device__ __forceinline__ auto CodesOf(const Source& tile, unsigned run) {
  return Format::Codes(BlockReader<Format, Source>{tile, run / Format::kRuns},
                       run % Format::kRuns);
}

// The scales of a quantised tile. Weight i, in group g = i / Format::kGroup, is
//
//   scale() * GroupScale(g) * (code - Format::kZero) -
//   min_scale() * GroupMin(g)
template <Quantised Format, typename Source>
class TileScales {
 public:
  __device__ __forceinline__ explicit TileScales(const Source& tile)
      : tile_(tile) {
    if constexpr (kOneBlock) halves_ = HalvesOf(0);
    if constexpr (Format::kGroupWords > 0) {
      const auto words =
          BlockReader<Format, Source>{tile, 0}
              .template Take<Format::kGroupWords>(Format::kFirstGroupWord);
#pragma unroll
      for (int i = 0; i < Format::kGroupWords; ++i) groups_.words[i] = words[i];
    }
  }

  // Of a tile that is one block: its scale, and above that its min_scale.
  __device__ uint32_t halves() const { return halves_; }

  __device__ float scale() const {
    return kOneBlock ? WidenPair(halves_).x * Format::kUnit : 1;
  }
  __device__ float min_scale() const {
    if constexpr (!Format::kHasMins) return 0;
    return kOneBlock ? WidenPair(halves_).y : 1;
  }

  __device__ __forceinline__ float GroupScale(unsigned g) const {
    if constexpr (kOneBlock) {
      return Number(g);
    } else if constexpr (std::is_same_v<typename Format::Scale, BFloat16>) {
      return __uint_as_float(HalvesOf(g / Format::kGroups) << 16);
    } else {
      return WidenPair(HalvesOf(g / Format::kGroups)).x;
    }
  }
  __device__ __forceinline__ float GroupMin(unsigned g) const {
    if constexpr (!Format::kHasMins) return 0;
    return kOneBlock ? Number(Format::kGroups + g) : WidenPair(HalvesOf(g)).y;
  }

 private:
  static constexpr bool kOneBlock = CardTile<Format>::kBlocks == 1;

  __device__ __forceinline__ uint32_t HalvesOf(unsigned block) const {
    const unsigned half = Format::kHasMins ? 2 * block : block;
    return tile_.template Words<1, 1>(
               CardTile<Format>::kBlocks * Format::kWords + half / 2)[0] >>
           half % 2 * 16;
  }

  __device__ __forceinline__ float Number(unsigned index) const {
    if constexpr (Format::kGroupWords == 0) {
      return 1;
    } else {
      return static_cast<int8_t>(Format::GroupQuad(groups_, index / 4) >>
                                 index % 4 * 8);
    }
  }

  const Source& tile_;
  uint32_t halves_ = 0;
  Bundle<std::max(Format::kGroupWords, 1)> groups_ = {};
};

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
    const TileScales<Format, TileAddress<Format>> scales(tile);
    const int g = 4 * quad / Format::kGroup;
    const float scale = scales.scale() * scales.GroupScale(g);
    const float offset = -scales.min_scale() * scales.GroupMin(g);
    const uint32_t codes = CodesOf<Format>(tile, quad / 8)(quad % 8);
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
