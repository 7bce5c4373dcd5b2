// The quantised types that store a number for each weight.

#ifndef MOTLEY_KERNELS_QUANT_SCALAR_FORMATS_H_
#define MOTLEY_KERNELS_QUANT_SCALAR_FORMATS_H_

#include <cstdint>

#include "kernels/quant/format.h"

namespace motley {

// The packed words are all runs' numbers, then the group scales and any
// minimums, of `scale_bits` each. Numbers of 3 or 5 bits have their top bits
// apart, in a word for each run.
template <TensorType type, int weights, typename Levels, int group = 32,
          int scale_bits = 0, typename Scale = Half>
struct ScalarFormat : QuantFormat<type, weights, group, Levels,
                                  (weights * Levels::kStoredBits +
                                   weights / group * scale_bits *
                                       (Levels::kZero == 0 ? 2 : 1)) /
                                      32,
                                  Scale> {
  using Base = typename ScalarFormat::QuantFormat;
  using Base::kGroups;
  using Base::kHasMins;
  using Base::kRuns;

  static constexpr float kUnit = 1;
  static constexpr bool kHasTopBits =
      Levels::kStoredBits == 3 || Levels::kStoredBits == 5;
  // What a run has of the first words.
  static constexpr int kRunWords = Levels::kStoredBits - (kHasTopBits ? 1 : 0);
  static constexpr int kFirstGroupWord = kRuns * Levels::kStoredBits;
  static constexpr int kGroupWords = Base::kWords - kFirstGroupWord;
  // Signed numbers of fewer than 8 bits are stored with this added.
  static constexpr int kScaleBias = scale_bits == 6 && !kHasMins ? 32 : 0;
  // Whole bytes are stored signed, as most kernels want them.
  static constexpr uint32_t kSignFlips = kRunWords == 8 ? 128 * kEachByte : 0;

  struct Unpacked {
    constexpr float Weight(int i) const {
      const int g = i / group;
      const auto own = [&](int number) {
        return static_cast<float>(scale_bits > 0 ? number : 1);
      };
      return ToFloat(scale) * own(group_scales[g]) *
                 static_cast<float>(Levels::Value(codes[i])) -
             ToFloat(min_scale) * own(group_mins[g]);
    }

    uint8_t codes[weights];
    int8_t group_scales[kGroups] = {};
    uint8_t group_mins[kGroups] = {};
    Scale scale = {};
    Half min_scale = {};
  };

  static constexpr typename Base::Packed Pack(const Unpacked& in) {
    typename Base::Packed out = {.scale = in.scale, .min_scale = in.min_scale};
    for (int i = 0; i < weights / 4; ++i) {
      const uint32_t quad = QuadAt(in.codes, i);
      Quads<kRunWords>::Put(quad ^ kSignFlips, i, out.words);
      if constexpr (kHasTopBits) {
        Quads<1>::Put(quad >> kRunWords, i, out.words + kRuns * kRunWords);
      }
    }
    if constexpr (scale_bits > 0) {
      uint32_t* words = out.words + kFirstGroupWord;
      for (int i = 0; i < kGroups / 4; ++i) {
        Quads<scale_bits>::Put(
            QuadAt(in.group_scales, i) ^ kScaleBias * kEachByte, i, words);
        if constexpr (kHasMins) {
          Quads<scale_bits>::Put(QuadAt(in.group_mins, i), kGroups / 4 + i,
                                 words);
        }
      }
    }
    return out;
  }

  // A function from a quad's place in the run to its codes.
  template <typename Reader>
  static constexpr auto Codes(const Reader& reader, int run) {
    const auto words = reader.template Take<kRunWords>(run * kRunWords);
    if constexpr (Levels::kStep == 0) {
      return [=](int quad) {
        return Reader::template Translate<Levels>(words[quad / 2], quad % 2);
      };
    } else if constexpr (kHasTopBits) {
      const auto top = reader.template Take<1>(kRuns * kRunWords + run);
      return [=](int quad) {
        const auto moved = quad < kRunWords ? top[0] << (kRunWords - quad)
                                            : top[0] >> (quad - kRunWords);
        return Quads<kRunWords>::Get(words, quad) |
               (moved & kEachByte << kRunWords);
      };
    } else {
      return [=](int quad) {
        return Quads<kRunWords>::Get(words, quad) << (Levels::kStep - 1) ^
               kSignFlips;
      };
    }
  }

  // From the kGroupWords, four signed group scales, or after all of those,
  // minimums.
  static constexpr auto GroupQuad(const auto& words, int index) {
    const auto quad = Quads<scale_bits>::Get(words, index);
    if constexpr (kScaleBias == 0) {
      return quad;
    } else {
      // A subtraction with no borrow from the next byte.
      return (quad + (128 - kScaleBias) * kEachByte) ^ 128 * kEachByte;
    }
  }
};

// Files mostly cut numbers into fields like this: a span of `kSpan` bytes has
// as many numbers in the lowest `kBits` of its bytes, the next so many above
// those, and so on. Adds all `count` to `out`, shifted.
template <int kBits, int kSpan>
constexpr void AddFields(const uint8_t* bytes, int count, int shift,
                         uint8_t* out) {
  constexpr int kFields = 8 / kBits;
  for (int field = 0; field < count / kSpan; ++field) {
    for (int i = 0; i < kSpan; ++i) {
      const int byte = bytes[field / kFields * kSpan + i];
      out[field * kSpan + i] |=
          (byte >> field % kFields * kBits & ((1 << kBits) - 1)) << shift;
    }
  }
}

constexpr Half Negated(Half value) {
  return static_cast<Half>(static_cast<uint16_t>(value) ^ 0x8000);
}

// --- Blocks of 32. ---

struct Q8_0 : ScalarFormat<TensorType::kQ8_0, 32, EvenLevels<8, 128>> {
  static constexpr const char* kName = "Q8_0";
  struct Block {
    Half scale;
    int8_t values[32];
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out = {.scale = block.scale};
    for (int i = 0; i < 32; ++i) out.codes[i] = block.values[i] + kZero;
    return out;
  }
};

// Q4_0 and its kin have some of `min`, which is added to all weights, and
// `top_bits`.
template <typename Unpacked, typename Block>
constexpr Unpacked UnpackNibbles(const Block& block) {
  Unpacked out = {.scale = block.scale};
  AddFields<4, 16>(block.nibbles, 32, 0, out.codes);
  if constexpr (requires { block.min; }) out.min_scale = Negated(block.min);
  if constexpr (requires { block.top_bits; }) {
    AddFields<1, 1>(block.top_bits, 32, 4, out.codes);
  }
  return out;
}

struct Q4_0 : ScalarFormat<TensorType::kQ4_0, 32, EvenLevels<4, 8>> {
  static constexpr const char* kName = "Q4_0";
  struct Block {
    Half scale;
    uint8_t nibbles[16];
  };
  static constexpr Unpacked Unpack(const Block& block) {
    return UnpackNibbles<Unpacked>(block);
  }
};

struct Q4_1 : ScalarFormat<TensorType::kQ4_1, 32, EvenLevels<4, 0>> {
  static constexpr const char* kName = "Q4_1";
  struct Block {
    Half scale;
    Half min;
    uint8_t nibbles[16];
  };
  static constexpr Unpacked Unpack(const Block& block) {
    return UnpackNibbles<Unpacked>(block);
  }
};

struct Q5_0 : ScalarFormat<TensorType::kQ5_0, 32, EvenLevels<5, 16>> {
  static constexpr const char* kName = "Q5_0";
  struct Block {
    Half scale;
    uint8_t top_bits[4];
    uint8_t nibbles[16];
  };
  static constexpr Unpacked Unpack(const Block& block) {
    return UnpackNibbles<Unpacked>(block);
  }
};

struct Q5_1 : ScalarFormat<TensorType::kQ5_1, 32, EvenLevels<5, 0>> {
  static constexpr const char* kName = "Q5_1";
  struct Block {
    Half scale;
    Half min;
    uint8_t top_bits[4];
    uint8_t nibbles[16];
  };
  static constexpr Unpacked Unpack(const Block& block) {
    return UnpackNibbles<Unpacked>(block);
  }
};

using Iq4Levels = ListedLevels<8, -127, -104, -83, -65, -49, -35, -22, -10, 1,
                               13, 25, 38, 53, 69, 89, 113>;

struct IQ4_NL : ScalarFormat<TensorType::kIQ4_NL, 32, Iq4Levels> {
  static constexpr const char* kName = "IQ4_NL";
  using Block = Q4_0::Block;
  static constexpr Unpacked Unpack(const Block& block) {
    return UnpackNibbles<Unpacked>(block);
  }
};

// Twice the floats that have two bits of exponent and one of fraction.
using Fp4Levels =
    ListedLevels<5, 0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12>;

struct MXFP4
    : ScalarFormat<TensorType::kMXFP4, 32, Fp4Levels, 32, 0, BFloat16> {
  static constexpr const char* kName = "MXFP4";
  struct Block {
    uint8_t exponent;  // The scale is 2^(exponent - 128).
    uint8_t nibbles[16];
  };

  static constexpr Unpacked Unpack(const Block& block) {
    const int e = block.exponent;
    Unpacked out = {
        .scale = static_cast<BFloat16>(e < 2 ? 0x20 << e : (e - 1) << 7)};
    AddFields<4, 16>(block.nibbles, 32, 0, out.codes);
    return out;
  }
};

// --- Blocks of 256, with a scale for each group. ---

struct Q2_K : ScalarFormat<TensorType::kQ2_K, 256, EvenLevels<2, 0>, 16, 4> {
  static constexpr const char* kName = "Q2_K";
  struct Block {
    uint8_t groups[16];  // A scale, and above it a minimum.
    uint8_t pairs[64];
    Half scale;
    Half min_scale;
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out = {.scale = block.scale, .min_scale = block.min_scale};
    AddFields<2, 32>(block.pairs, 256, 0, out.codes);
    for (int g = 0; g < kGroups; ++g) {
      out.group_scales[g] = static_cast<int8_t>(block.groups[g] & 15);
      out.group_mins[g] = block.groups[g] >> 4;
    }
    return out;
  }
};

struct Q3_K : ScalarFormat<TensorType::kQ3_K, 256, EvenLevels<3, 4>, 16, 6> {
  static constexpr const char* kName = "Q3_K";
  struct Block {
    uint8_t top_bits[32];
    uint8_t pairs[64];
    uint8_t scale_nibbles[8];
    uint8_t scale_top_pairs[4];
    Half scale;
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out = {.scale = block.scale};
    AddFields<2, 32>(block.pairs, 256, 0, out.codes);
    AddFields<1, 32>(block.top_bits, 256, 2, out.codes);
    uint8_t scales[kGroups] = {};
    AddFields<4, 8>(block.scale_nibbles, kGroups, 0, scales);
    AddFields<2, 4>(block.scale_top_pairs, kGroups, 4, scales);
    for (int g = 0; g < kGroups; ++g) {
      out.group_scales[g] = static_cast<int8_t>(scales[g] - 32);
    }
    return out;
  }
};

// The part that Q4_K and Q5_K share. `six_bits` holds 8 scales and 8 minimums:
// bytes 0-3 and 4-7 have those of groups 0-3 in their low six bits. Groups 4-7
// have their low four bits in bytes 8-11, and their top two in what is left.
template <typename Unpacked, typename Block>
constexpr Unpacked UnpackScalesAndNibbles(const Block& block) {
  Unpacked out = {.scale = block.scale, .min_scale = block.min_scale};
  const uint8_t* bits = block.six_bits;
  for (int g = 0; g < 4; ++g) {
    out.group_scales[g] = static_cast<int8_t>(bits[g] & 63);
    out.group_mins[g] = bits[g + 4] & 63;
    out.group_scales[g + 4] =
        static_cast<int8_t>((bits[g + 8] & 15) | (bits[g] >> 6) << 4);
    out.group_mins[g + 4] = bits[g + 8] >> 4 | (bits[g + 4] >> 6) << 4;
  }
  AddFields<4, 32>(block.nibbles, 256, 0, out.codes);
  return out;
}

struct Q4_K : ScalarFormat<TensorType::kQ4_K, 256, EvenLevels<4, 0>, 32, 6> {
  static constexpr const char* kName = "Q4_K";
  struct Block {
    Half scale;
    Half min_scale;
    uint8_t six_bits[12];
    uint8_t nibbles[128];
  };
  static constexpr Unpacked Unpack(const Block& block) {
    return UnpackScalesAndNibbles<Unpacked>(block);
  }
};

struct Q5_K : ScalarFormat<TensorType::kQ5_K, 256, EvenLevels<5, 0>, 32, 6> {
  static constexpr const char* kName = "Q5_K";
  struct Block {
    Half scale;
    Half min_scale;
    uint8_t six_bits[12];
    uint8_t top_bits[32];
    uint8_t nibbles[128];
  };

  static constexpr Unpacked Unpack(const Block& block) {
    auto out = UnpackScalesAndNibbles<Unpacked>(block);
    AddFields<1, 32>(block.top_bits, 256, 4, out.codes);
    return out;
  }
};

struct Q6_K : ScalarFormat<TensorType::kQ6_K, 256, EvenLevels<6, 32>, 16, 8> {
  static constexpr const char* kName = "Q6_K";
  struct Block {
    uint8_t nibbles[128];
    uint8_t top_bits[64];
    int8_t group_scales[16];
    Half scale;
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out = {.scale = block.scale};
    for (int g = 0; g < kGroups; ++g) {
      out.group_scales[g] = block.group_scales[g];
    }
    AddFields<4, 64>(block.nibbles, 256, 0, out.codes);
    AddFields<2, 32>(block.top_bits, 256, 4, out.codes);
    return out;
  }
};

struct IQ4_XS : ScalarFormat<TensorType::kIQ4_XS, 256, Iq4Levels, 32, 8> {
  static constexpr const char* kName = "IQ4_XS";
  struct Block {
    Half scale;
    uint8_t scale_top_pairs[2];
    uint8_t scale_nibbles[4];
    uint8_t nibbles[128];
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out = {.scale = block.scale};
    AddFields<4, 16>(block.nibbles, 256, 0, out.codes);
    uint8_t scales[kGroups] = {};
    AddFields<4, 1>(block.scale_nibbles, kGroups, 0, scales);
    AddFields<2, 1>(block.scale_top_pairs, kGroups, 4, scales);
    for (int g = 0; g < kGroups; ++g) {
      out.group_scales[g] = static_cast<int8_t>(scales[g] - 32);
    }
    return out;
  }
};

// --- Ternary and binary weights, with one scale a block. ---

template <TensorType type, int weights, typename Levels>
struct InOrderFormat : ScalarFormat<type, weights, Levels> {
  struct Block {
    Half scale;
    uint8_t bits[weights * Levels::kStoredBits / 8];
  };

  static constexpr auto Unpack(const Block& block) {
    typename InOrderFormat::Unpacked out = {.scale = block.scale};
    AddFields<Levels::kStoredBits, 1>(block.bits, weights, 0, out.codes);
    return out;
  }
};

using Ternary = EvenLevels<2, 1>;

struct Q1_0 : InOrderFormat<TensorType::kQ1_0, 128, EvenLevels<1, 1, 2>> {
  static constexpr const char* kName = "Q1_0";
};
struct Q2_0 : InOrderFormat<TensorType::kQ2_0, 64, Ternary> {
  static constexpr const char* kName = "Q2_0";
};
struct PQ2_0 : InOrderFormat<TensorType::kPQ2_0, 128, Ternary> {
  static constexpr const char* kName = "PQ2_0";
};

struct TQ2_0 : ScalarFormat<TensorType::kTQ2_0, 256, Ternary> {
  static constexpr const char* kName = "TQ2_0";
  struct Block {
    uint8_t pairs[64];
    Half scale;
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out = {.scale = block.scale};
    AddFields<2, 32>(block.pairs, 256, 0, out.codes);
    return out;
  }
};

struct TQ1_0 : ScalarFormat<TensorType::kTQ1_0, 256, Ternary> {
  static constexpr const char* kName = "TQ1_0";
  // A byte over 256 is a fraction whose first digits in base 3 are codes.
  struct Block {
    uint8_t fractions[52];
    Half scale;
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out = {.scale = block.scale};
    uint8_t* next = out.codes;
    const auto take = [&](int first, int bytes, int digits) {
      for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3) {
        for (int i = first; i < first + bytes; ++i) {
          *next++ = (block.fractions[i] * power & 255) * 3 >> 8;
        }
      }
    };
    take(0, 32, 5);
    take(32, 16, 5);
    take(48, 4, 4);
    return out;
  }
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_QUANT_SCALAR_FORMATS_H_
