// Unpacks the types that have a grid, with a load for each point. GridWords
// describes their words.

#ifndef MOTLEY_KERNELS_CPU_INNER_GRID_GATHER_H_
#define MOTLEY_KERNELS_CPU_INNER_GRID_GATHER_H_

#include "kernels/cpu/inner/bands.h"
#include "kernels/quant/grid_formats.h"

namespace motley::cpu::MOTLEY_ISA {

// Looks up the points of a band's block.
template <typename Format, typename Grid>
class Points {
 public:
  // Indices with high bits are all put together in memory first. They are read
  // from there far more cheaply than from a register.
  explicit Points(BandWords words) : words_(words) {
    if constexpr (Format::kHighBits > 0) {
      constexpr uint32_t kLow = 0x00ff00ff;
      constexpr uint32_t kHigh = (Grid::kSize - 256) * 0x00010001;
      MOTLEY_UNROLL
      for (int w = 0; w < Format::kIndices / 4; ++w) {
        const Words high = Quads<Format::kHighBits>::Get(
            words.From(Format::kFirstHighWord), w);
        shorts_[w][0] = (words[w] & kLow) | (high << 8 & kHigh);
        shorts_[w][1] = (words[w] >> 8 & kLow) | (high & kHigh);
      }
    }
  }

  // The entries that byte `byte` of word `word` picks.
  Words At(int64_t word, int byte) const {
    if constexpr (Format::kHighBits > 0) {
      return Gather<uint16_t>(kEntries<Grid>.words, &shorts_[word][byte % 2],
                              byte / 2);
    } else {
      return Gather<uint8_t>(kEntries<Grid>.words, words_.From(word).first,
                             byte);
    }
  }

 private:
  BandWords words_;
  // The indices of each word's even bytes, and of its odd ones.
  Words shorts_[Format::kIndices / 4][2];
};

// Writes the codes of a band's block, a quad in each word.
template <TensorType kType, typename Grid, typename Levels, int kGroup,
          int kUnit>
[[gnu::noinline, gnu::flatten]] void UnpackGrid(
    GridFormat<kType, Grid, Levels, kGroup, kUnit> format, BandWords words,
    Words* quads) {
  using Format = decltype(format);
  const Points<Format, Grid> points(words);
#pragma GCC unroll 1
  for (int run = 0; run < Format::kRuns; ++run) {
    const Words flags = words.FlagsOf<Format>(run);
    MOTLEY_UNROLL
    for (int j = 0; j < 4; ++j) {
      Words octet =
          (Format::kSigned ? flags << (3 - j)
                           : As<Words>(As<Ints>(flags << (28 - 8 * j)) >> 31)) &
          0x88888888;
      if constexpr (Grid::kWidth == 8) {
        octet |= points.At(run, j);
      } else {
        octet |= points.At(2 * run + j / 2, j % 2 * 2) |
                 points.At(2 * run + j / 2, j % 2 * 2 + 1) << 4;
      }
      *quads++ = BandWords::Translate<Levels>(octet, 0);
      *quads++ = BandWords::Translate<Levels>(octet, 1);
    }
  }
}

}  // namespace motley::cpu::MOTLEY_ISA

#endif  // MOTLEY_KERNELS_CPU_INNER_GRID_GATHER_H_
