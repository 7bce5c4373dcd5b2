// Unpacks the types that have a grid, with AVX-512's permutations of bytes.
// GridWords describes their words.
//
// A point has 16 bits, so a grid is two planes of bytes. One instruction looks
// up 64 indices in a page of 128 bytes, and even the 16 pages of the largest
// grid take less time than a load for each point.

#ifndef MOTLEY_KERNELS_CPU_INNER_GRID_PERMUTE_H_
#define MOTLEY_KERNELS_CPU_INNER_GRID_PERMUTE_H_

#include "kernels/cpu/inner/bands.h"
#include "kernels/quant/grid_formats.h"

namespace motley::cpu::MOTLEY_ISA {

inline constexpr int kPagePoints = 128;

template <typename Grid, typename Levels>
struct GridTables {
  // A plane has half of each point's numbers, the first in the lowest bits.
  static constexpr int kPlaneNumbers = Grid::kWidth / 2;
  static constexpr int kNumberBits = 8 / kPlaneNumbers;
  static constexpr uint32_t kNumberMask = Grid::kWidth == 8 ? 3 : 7;

  constexpr GridTables() {
    for (int point = 0; point < Grid::kSize; ++point) {
      for (int i = 0; i < Grid::kWidth; ++i) {
        planes[i / kPlaneNumbers][point] |=
            (kEntries<Grid>.words[point] >> NibbleOf(i) & 7)
            << i % kPlaneNumbers * kNumberBits;
      }
    }
    for (uint32_t i = 0; i < sizeof(codes); ++i) {
      codes[i] = Levels::Value(i & (kNumberMask | 8)) + Levels::kZero;
    }
  }

  alignas(kLineBytes) uint8_t planes[2][Grid::kSize] = {};
  // For a number with its flag in bit 3, whatever the other bits are.
  uint8_t codes[sizeof(Words)] = {};
};

template <typename Grid, typename Levels>
inline constexpr GridTables<Grid, Levels> kGridTables;

// For BitsFrom(): in each lane, the bits that the bytes of `starts` name.
MOTLEY_INLINE __m512i InEachLane(uint32_t starts) {
  return _mm512_set1_epi64(
      static_cast<int64_t>(uint64_t{starts + 32 * kEachByte} << 32 | starts));
}

// Byte i of a lane gets its bits from the one that byte i of `starts` names.
MOTLEY_INLINE __m512i BitsFrom(uint32_t starts, __m512i words) {
  return _mm512_multishift_epi64_epi8(InEachLane(starts), words);
}

// Two words of indices, or of their points' bytes, which share a page's loads.
struct TwoWords {
  __m512i words[2];
};

// Looks up indices among `kPoints` bytes of a plane.
template <int kPoints>
MOTLEY_INLINE TwoWords LookUp(const uint8_t* plane, const TwoWords& low,
                              const TwoWords& high) {
  TwoWords found;
  if constexpr (kPoints == kPagePoints) {
    MOTLEY_UNROLL
    for (int w = 0; w < 2; ++w) {
      found.words[w] =
          _mm512_permutex2var_epi8(LoadAs<__m512i>(plane), low.words[w],
                                   LoadAs<__m512i>(plane + sizeof(__m512i)));
    }
  } else {
    constexpr int kHalf = kPoints / 2;
    const TwoWords front = LookUp<kHalf>(plane, low, high);
    const TwoWords back = LookUp<kHalf>(plane + kHalf, low, high);
    MOTLEY_UNROLL
    for (int w = 0; w < 2; ++w) {
      const __mmask64 in_back =
          kHalf < 256 ? _mm512_movepi8_mask(low.words[w])
                      : _mm512_test_epi8_mask(high.words[w],
                                              _mm512_set1_epi8(kHalf / 256));
      found.words[w] =
          _mm512_mask_blend_epi8(in_back, front.words[w], back.words[w]);
    }
  }
  return found;
}

// The numbers of one of a run's quads, each in the low bits of a byte.
template <typename Grid>
__m512i NumbersOf(const __m512i (*points)[2], int quad) {
  if constexpr (Grid::kWidth == 8) {
    return BitsFrom(0x06040200 + quad / 2 * 8 * kEachByte, points[0][quad % 2]);
  } else {
    constexpr __mmask64 kSecondPairs = 0xcccccccccccccccc;
    const uint32_t starts = 0x04000400 + quad % 4 * 8 * kEachByte;
    return _mm512_mask_multishift_epi64_epi8(
        BitsFrom(starts, points[quad / 4][0]), kSecondPairs, InEachLane(starts),
        points[quad / 4][1]);
  }
}

// Writes the codes of a band's block, a quad in each word.
template <TensorType kType, typename Grid, typename Levels, int kGroup,
          int kUnit>
[[gnu::noinline, gnu::flatten]] void UnpackGrid(
    GridFormat<kType, Grid, Levels, kGroup, kUnit> format, BandWords words,
    Words* quads) {
  using Format = decltype(format);
  constexpr const auto& kTables = kGridTables<Grid, Levels>;
  constexpr uint32_t kNumbers = kTables.kNumberMask * kEachByte;
  __m512i points[Format::kIndices / 4][2];
#pragma GCC unroll 1
  for (unsigned first = 0; first < Format::kIndices / 4; first += 2) {
    TwoWords low;
    TwoWords high = {};
    MOTLEY_UNROLL
    for (int w = 0; w < 2; ++w) {
      low.words[w] = As<__m512i>(words[first + w]);
      if constexpr (Format::kHighBits > 0) {
        high.words[w] = As<__m512i>(Quads<Format::kHighBits>::Get(
            words.From(Format::kFirstHighWord), first + w));
      }
    }
    MOTLEY_UNROLL
    for (int p = 0; p < 2; ++p) {
      const TwoWords found = LookUp<Grid::kSize>(kTables.planes[p], low, high);
      points[first][p] = found.words[0];
      points[first + 1][p] = found.words[1];
    }
  }

#pragma GCC unroll 1
  for (int run = 0; run < Format::kRuns; ++run) {
    const Words flags = words.FlagsOf<Format>(run);
    MOTLEY_UNROLL
    for (int quad = 0; quad < 8; ++quad) {
      const auto numbers =
          As<Words>(NumbersOf<Grid>(points + run * Format::kRunWords, quad));
      const int bit = quad % 2 * 4 + quad / 2;
      Words moved = bit < 3 ? flags << (3 - bit) : flags >> (bit - 3);
      if constexpr (!Format::kSigned) {
        moved =
            As<Words>(BitsFrom(quad / 2 * 8 * kEachByte, As<__m512i>(flags)));
      }
      *quads++ = As<Words>(_mm512_permutexvar_epi8(
          As<__m512i>((numbers & kNumbers) | (moved & ~kNumbers)),
          LoadAs<__m512i>(kTables.codes)));
    }
  }
}

}  // namespace motley::cpu::MOTLEY_ISA

#endif  // MOTLEY_KERNELS_CPU_INNER_GRID_PERMUTE_H_
