// The quantised types that store, for each 4 or 8 weights, the index of a point
// in a grid.

#ifndef MOTLEY_KERNELS_QUANT_GRID_FORMATS_H_
#define MOTLEY_KERNELS_QUANT_GRID_FORMATS_H_

#include <cstdint>

#include "kernels/quant/format.h"
#include "kernels/quant/grids.h"
#include "kernels/quant/scalar_formats.h"

namespace motley {

// A point gives each weight a number below 8, and a flag adds 8 to choose the
// other half of the levels. It is the weight's sign; or, in the grid of IQ1,
// one for eight weights that moves them all down instead of up.
//
// The packed words are:
//
//   the indices' low bytes
//   if there are signs, a word for each run: nibble n of an entry has the sign
//       of the run's octet j in bit j of nibble n
//   the groups' numbers s, in four bits. Their scales are 2s + 1
//   the indices' high bits, and in IQ1 the flag above them
template <typename Grid, int group>
struct GridWords {
  static constexpr bool kSigned = Grid::kSize < 2048;
  static constexpr int kIndices = 256 / Grid::kWidth;
  static constexpr int kHighBits = kSigned ? Grid::kSize / 512 : 4;

  static constexpr int kRunWords = kIndices / 32;
  static constexpr int kFirstSignWord = kIndices / 4;
  static constexpr int kFirstGroupWord = kFirstSignWord + (kSigned ? 8 : 0);
  static constexpr int kGroupWords = 256 / group / 8;
  static constexpr int kFirstHighWord = kFirstGroupWord + kGroupWords;
  static constexpr int kEnd = kFirstHighWord + kIndices * kHighBits / 32;
};

template <TensorType type, typename Grid, typename Levels, int group, int unit>
struct GridFormat
    : QuantFormat<type, 256, group, Levels, GridWords<Grid, group>::kEnd>,
      GridWords<Grid, group> {
  using Base = typename GridFormat::QuantFormat;
  using Words = GridWords<Grid, group>;
  using Words::kHighBits;
  using Words::kIndices;
  using Words::kRunWords;
  using Words::kSigned;

  static constexpr float kUnit = 1.0F / unit;

  struct Unpacked {
    constexpr float Weight(int i) const {
      const int at = i / Grid::kWidth;
      const uint32_t entry =
          kEntries<Grid>.words[(high[at] << 8 | low[at]) % Grid::kSize];
      const int flag = kSigned ? signs[i / 8] >> i % 8 & 1 : high[at] >> 3;
      const int group_scale = 2 * groups[i / group] + 1;
      return ToFloat(scale) * kUnit * static_cast<float>(group_scale) *
             static_cast<float>(Levels::Value(
                 (entry >> NibbleOf(i % Grid::kWidth) & 7) + 8 * flag));
    }

    uint8_t low[kIndices];
    uint8_t high[kIndices];
    uint8_t signs[32];  // A bit for each weight.
    uint8_t groups[Base::kGroups];
    Half scale;
  };

  static constexpr typename Base::Packed Pack(const Unpacked& in) {
    typename Base::Packed out = {.scale = in.scale};
    for (int i = 0; i < kIndices / 4; ++i) {
      out.words[i] = QuadAt(in.low, i);
      if constexpr (kHighBits > 0) {
        Quads<kHighBits>::Put(QuadAt(in.high, i), i,
                              out.words + Words::kFirstHighWord);
      }
    }
    for (int octet = 0; kSigned && octet < 32; ++octet) {
      // The product moves each of four bits to a byte of its own.
      const auto spread = [](uint32_t bits) {
        return bits * 0x204081 & kEachByte;
      };
      const uint32_t signs = in.signs[octet];
      out.words[Words::kFirstSignWord + octet / 4] |=
          (spread(signs & 15) | spread(signs >> 4) << 4) << octet % 4;
    }
    for (int i = 0; i < Base::kGroups / 4; ++i) {
      Quads<4>::Put(QuadAt(in.groups, i), i,
                    out.words + Words::kFirstGroupWord);
    }
    return out;
  }

  // See ScalarFormat for these two.

  template <typename Reader>
  static constexpr auto Codes(const Reader& reader, int run) {
    using Word = typename Reader::Word;
    constexpr uint32_t kFlags = 0x88888888;
    const auto low = reader.template Take<kRunWords>(run * kRunWords);
    const int high_bit = run * kRunWords * kHighBits;
    Word high = {};
    if constexpr (kHighBits > 0) {
      high = reader.template Take<1>(Words::kFirstHighWord + high_bit / 8)[0] >>
             high_bit % 8;
    }
    Word signs = {};
    if constexpr (kSigned) {
      signs = reader.template Take<1>(Words::kFirstSignWord + run)[0];
    }

    const auto point = [&](int i) {
      const Word above = high >> (i % 4 * 8 + i / 4 * kHighBits);
      return Reader::template LookUp<Grid>((low[i / 4] >> i % 4 * 8 & 255) |
                                           (above << 8 & (Grid::kSize - 256)));
    };
    const auto octet = [&](int j) {
      const Word flags =
          kSigned ? signs << (3 - j) : -(high >> (8 * j + 3) & 1);
      if constexpr (Grid::kWidth == 8) {
        return point(j) | (flags & kFlags);
      } else {
        return point(2 * j) | point(2 * j + 1) << 4 | (flags & kFlags);
      }
    };
    return [a = octet(0), b = octet(1), c = octet(2), d = octet(3)](int quad) {
      return Reader::template Translate<Levels>(
          quad < 4 ? (quad < 2 ? a : b) : (quad < 6 ? c : d), quad % 2);
    };
  }

  static constexpr auto GroupQuad(const auto& words, int index) {
    return Quads<4>::Get(words, index) << 1 | kEachByte;
  }
};

template <typename Format>
concept Gridded = Format::kIndices > 0;

// Of eight signs, seven are stored. An even number of them are set.
constexpr uint8_t AllSigns(uint32_t seven) {
  seven &= 127;
  uint32_t parity = seven ^ seven >> 4;
  parity ^= parity >> 2;
  return static_cast<uint8_t>(seven | (parity ^ parity >> 1) << 7);
}

// In the XXS types a run has a word of four times seven signs, and its scale.
constexpr void UnpackSignsAndScale(uint32_t word, int run, auto& out) {
  for (int j = 0; j < 4; ++j) out.signs[4 * run + j] = AllSigns(word >> 7 * j);
  out.groups[run] = word >> 28;
}

using Iq2Levels =
    ListedLevels<7, 8, 25, 43, 0, 0, 0, 0, 0, -8, -25, -43, 0, 0, 0, 0, 0>;

struct IQ2_XXS
    : GridFormat<TensorType::kIQ2_XXS, Iq2XxsGrid, Iq2Levels, 32, 8> {
  static constexpr const char* kName = "IQ2_XXS";
  struct Block {
    Half scale;
    uint8_t runs[8][8];  // Four indices, then the word.
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out = {.scale = block.scale};
    for (int run = 0; run < 8; ++run) {
      for (int j = 0; j < 4; ++j) out.low[4 * run + j] = block.runs[run][j];
      UnpackSignsAndScale(QuadAt(block.runs[run], 1), run, out);
    }
    return out;
  }
};

struct IQ2_XS : GridFormat<TensorType::kIQ2_XS, Iq2XsGrid, Iq2Levels, 16, 8> {
  static constexpr const char* kName = "IQ2_XS";
  struct Block {
    Half scale;
    uint16_t octets[32];  // Nine bits of index, then seven signs.
    uint8_t groups[8];
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out = {.scale = block.scale};
    for (int i = 0; i < 32; ++i) {
      out.low[i] = block.octets[i] & 255;
      out.high[i] = block.octets[i] >> 8 & 1;
      out.signs[i] = AllSigns(block.octets[i] >> 9);
    }
    AddFields<4, 1>(block.groups, kGroups, 0, out.groups);
    return out;
  }
};

// IQ2_S and IQ3_S have each field in an array of its own.
template <typename Format>
constexpr auto UnpackArrays(const typename Format::Block& block) {
  typename Format::Unpacked out = {.scale = block.scale};
  AddFields<8, 1>(block.low, Format::kIndices, 0, out.low);
  AddFields<Format::kHighBits, 1>(block.high, Format::kIndices, 0, out.high);
  AddFields<8, 1>(block.signs, 32, 0, out.signs);
  AddFields<4, 1>(block.groups, Format::kGroups, 0, out.groups);
  return out;
}

struct IQ2_S : GridFormat<TensorType::kIQ2_S, Iq2SGrid, Iq2Levels, 16, 8> {
  static constexpr const char* kName = "IQ2_S";
  struct Block {
    Half scale;
    uint8_t low[32];
    uint8_t signs[32];
    uint8_t high[8];
    uint8_t groups[8];
  };
  static constexpr Unpacked Unpack(const Block& block) {
    return UnpackArrays<IQ2_S>(block);
  }
};

using Iq3XxsLevels = ListedLevels<7, 4, 12, 20, 28, 36, 44, 52, 62, -4, -12,
                                  -20, -28, -36, -44, -52, -62>;

struct IQ3_XXS
    : GridFormat<TensorType::kIQ3_XXS, Iq3XxsGrid, Iq3XxsLevels, 32, 4> {
  static constexpr const char* kName = "IQ3_XXS";
  struct Block {
    Half scale;
    uint8_t low[64];
    uint8_t words[32];
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out = {.scale = block.scale};
    AddFields<8, 1>(block.low, kIndices, 0, out.low);
    for (int run = 0; run < 8; ++run) {
      UnpackSignsAndScale(QuadAt(block.words, run), run, out);
    }
    return out;
  }
};

using Iq3SLevels = ListedLevels<5, 1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7,
                                -9, -11, -13, -15>;

struct IQ3_S : GridFormat<TensorType::kIQ3_S, Iq3SGrid, Iq3SLevels, 32, 1> {
  static constexpr const char* kName = "IQ3_S";
  struct Block {
    Half scale;
    uint8_t low[64];
    uint8_t high[8];
    uint8_t signs[32];
    uint8_t groups[4];
  };
  static constexpr Unpacked Unpack(const Block& block) {
    return UnpackArrays<IQ3_S>(block);
  }
};

// Eight times -1, 0 and 1, each with an eighth more or less.
using Iq1Levels =
    ListedLevels<5, -7, 1, 9, 0, 0, 0, 0, 0, -9, -1, 7, 0, 0, 0, 0, 0>;

struct IQ1_S : GridFormat<TensorType::kIQ1_S, Iq1Grid, Iq1Levels, 32, 8> {
  static constexpr const char* kName = "IQ1_S";
  struct Block {
    Half scale;
    uint8_t low[32];
    uint16_t runs[8];  // Three bits for each index and the group; the flag.
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out = {.scale = block.scale};
    for (int i = 0; i < 32; ++i) {
      const int bits = block.runs[i / 4];
      out.low[i] = block.low[i];
      out.high[i] = (bits >> i % 4 * 3 & 7) | (bits >> 12 & 8);
      out.groups[i / 4] = bits >> 12 & 7;
    }
    return out;
  }
};

struct IQ1_M : GridFormat<TensorType::kIQ1_M, Iq1Grid, Iq1Levels, 16, 8> {
  static constexpr const char* kName = "IQ1_M";
  struct Block {
    uint8_t low[32];
    uint8_t high[16];
    uint16_t groups[4];  // Four of three bits, then a nibble of the scale.
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out = {};
    AddFields<8, 1>(block.low, kIndices, 0, out.low);
    AddFields<4, 1>(block.high, kIndices, 0, out.high);
    int scale = 0;
    for (int g = 0; g < kGroups; ++g) {
      out.groups[g] = block.groups[g / 4] >> g % 4 * 3 & 7;
      scale |= block.groups[g / 4] >> 12 << g / 4 * 4;
    }
    out.scale = static_cast<Half>(scale);
    return out;
  }
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_QUANT_GRID_FORMATS_H_
