// What a description of a tensor type has. Kernels are templates over these.
//
// A quantised block of kWeights weights falls into groups of kGroup. To a
// kernel, weight i, in group g, is
//
//   kUnit * scale * group_scales[g] * (codes[i] - kZero)
//       - min_scale * group_mins[g]
//
// with codes of kBits bits. Where there are no group scales or minimums, they
// are 1. Only formats whose kZero is 0 have a min_scale.
//
// A block has three forms:
//
//   Block     as a file has it
//   Unpacked  a number for each field. Its Weight() is the reference
//   Packed    the scales and kWords words, in the order that kernels like
//
// Backends interleave the words of several rows, each in its own way, and give
// a format's Codes() a reader for them. A reader's Word is one row's word on a
// card, and a vector of eight rows' on a CPU. It has:
//
//   Take<n>(first)              n words that can be indexed. `first` is a
//                               multiple of 2 or 4 if n is
//   LookUp<Grid>(index)         an entry of grids.h
//   Translate<Levels>(word, h)  the codes that the low (h = 0) or high nibbles
//                               of the word's bytes stand for
//
// Four small numbers in the bytes of a word are a quad, and eight quads of
// codes are a run.

#ifndef MOTLEY_KERNELS_QUANT_FORMAT_H_
#define MOTLEY_KERNELS_QUANT_FORMAT_H_

#include <cstdint>

#include "kernels/quant/half.h"
#include "kernels/quant/tensor_type.h"

namespace motley {

inline constexpr uint32_t kEachByte = 0x01010101;
inline constexpr int kRunWeights = 32;

template <typename Format>
concept Quantised = (Format::kWeights > 1);

template <TensorType type, typename Element>
struct FloatFormat {
  static constexpr TensorType kType = type;
  static constexpr int kWeights = 1;
  static constexpr int kBits = 0;
  static constexpr int kPackedBytes = sizeof(Element);
  using Block = Element;
};

template <TensorType type, int weights, int group, typename Levels, int size,
          typename ScaleType = Half>
struct QuantFormat {
  static constexpr TensorType kType = type;
  static constexpr int kWeights = weights;
  static constexpr int kRuns = weights / kRunWeights;
  static constexpr int kGroup = group;
  static constexpr int kGroups = weights / group;
  static constexpr int kBits = Levels::kBits;
  static constexpr int kZero = Levels::kZero;
  static constexpr bool kHasMins = kZero == 0;
  static constexpr int kWords = size;
  static constexpr int kPackedBytes = 4 * size + (kHasMins ? 4 : 2);
  using Scale = ScaleType;

  struct Packed {
    uint32_t words[kWords] = {};
    Scale scale = {};
    Half min_scale = {};
  };
};

// Levels say what a stored number stands for: kBits and kZero as above, and
// Value(), which is its code less kZero.
template <int bits, int zero, int step = 1>
struct EvenLevels {
  static constexpr int kStoredBits = bits;
  static constexpr int kStep = step;
  static constexpr int kBits = bits + step - 1;
  static constexpr int kZero = zero;
  static constexpr int Value(int stored) { return stored * step - zero; }
};

// Sixteen values of any size. Codes get as few bits as will hold them.
template <int bits, int... values>
struct ListedLevels {
  static_assert(sizeof...(values) == 16);
  static constexpr int kStoredBits = 4;
  static constexpr int kStep = 0;
  static constexpr int kBits = bits;
  static constexpr int kZero = 1 << (bits - 1);
  static constexpr int Value(int stored) {
    constexpr int8_t kValues[] = {values...};
    return kValues[stored];
  }
  // The codes of stored numbers 4 * index to 4 * index + 3.
  static constexpr uint32_t CodeQuad(int index) {
    uint32_t quad = 0;
    for (int i = 0; i < 4; ++i) {
      quad |= static_cast<uint32_t>(Value(4 * index + i) + kZero) << 8 * i;
    }
    return quad;
  }
};

template <typename Byte>
constexpr uint32_t QuadAt(const Byte* bytes, int index) {
  const auto byte = [&](int i) -> uint32_t {
    return static_cast<uint8_t>(bytes[4 * index + i]);
  };
  return byte(0) | byte(1) << 8 | byte(2) << 16 | byte(3) << 24;
}

// How quads of short numbers share words. With 1, 2 or 4 bits, the first is in
// the lowest bits of each byte. With 6, four quads take three words: three in
// the low bits, and the fourth in the bits that those leave, lowest pair first.
template <int kBits>
struct Quads {
  static_assert(kBits == 6 || 8 % kBits == 0);
  static constexpr uint32_t kMask = ((1 << kBits) - 1) * kEachByte;

  // It takes the low bits of each byte. The words start as zero.
  static constexpr void Put(uint32_t quad, int index, uint32_t* words) {
    if constexpr (kBits != 6) {
      words[index * kBits / 8] |= (quad & kMask) << index * kBits % 8;
    } else if (index % 4 < 3) {
      words[index / 4 * 3 + index % 4] |= quad & kMask;
    } else {
      for (int pair = 0; pair < 3; ++pair) {
        words[index / 4 * 3 + pair] |= (quad >> 2 * pair & 3 * kEachByte) << 6;
      }
    }
  }

  static constexpr auto Get(const auto& words, int index) {
    if constexpr (kBits != 6) {
      return words[index * kBits / 8] >> index * kBits % 8 & kMask;
    } else {
      const int first = index / 4 * 3;
      if (index % 4 < 3) return words[first + index % 4] & kMask;
      return (words[first] >> 6 & 3 * kEachByte) |
             (words[first + 1] >> 4 & 12 * kEachByte) |
             (words[first + 2] >> 2 & 48 * kEachByte);
    }
  }
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_QUANT_FORMAT_H_
