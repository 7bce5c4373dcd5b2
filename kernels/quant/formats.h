// Each tensor type, described once: its layout in a file and how to unpack it.
// Kernels are templates over these descriptions.

#ifndef MOTLEY_KERNELS_QUANT_FORMATS_H_
#define MOTLEY_KERNELS_QUANT_FORMATS_H_

#include <cstdint>

#include "kernels/quant/half.h"
#include "kernels/quant/tensor_type.h"

namespace motley {

template <TensorType type, typename Element>
struct FloatFormat {
  static constexpr TensorType kType = type;
  static constexpr int kWeights = 1;
  using Block = Element;
};

struct F32 : FloatFormat<TensorType::kF32, float> {
  static constexpr const char* kName = "F32";
};
struct F16 : FloatFormat<TensorType::kF16, Half> {
  static constexpr const char* kName = "F16";
};
struct BF16 : FloatFormat<TensorType::kBF16, BFloat16> {
  static constexpr const char* kName = "BF16";
};

// What all quantised formats have in common. A block of kWeights weights falls
// into groups of kGroup, and weight i, in group g, is
//
//   scale * group_scales[g] * (codes[i] - kZero) - min_scale * group_mins[g]
//
// with codes of kBits bits. A block of one group has a group scale of 1. Only
// formats whose kZero is 0 have minimums.
template <TensorType type, int weights, int group, int bits, int zero>
struct QuantFormat {
  static constexpr TensorType kType = type;
  static constexpr int kWeights = weights;
  static constexpr int kGroup = group;
  static constexpr int kGroups = weights / group;
  static constexpr int kBits = bits;
  static constexpr int kZero = zero;
  static constexpr bool kHasMins = zero == 0;

  struct Unpacked {
    constexpr float Weight(int i) const {
      const int g = i / kGroup;
      return ToFloat(scale) * static_cast<float>(group_scales[g]) *
                 static_cast<float>(codes[i] - kZero) -
             ToFloat(min_scale) * static_cast<float>(group_mins[g]);
    }

    uint8_t codes[kWeights];
    int8_t group_scales[kGroups] = {1};
    uint8_t group_mins[kGroups] = {};
    Half scale = {};
    Half min_scale = {};
  };
};

template <typename Format>
concept Quantised = (Format::kWeights > 1);

struct Q8_0 : QuantFormat<TensorType::kQ8_0, 32, 32, 8, 128> {
  static constexpr const char* kName = "Q8_0";
  struct Block {
    Half scale;
    int8_t values[32];
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out;
    out.scale = block.scale;
    for (int i = 0; i < 32; ++i) out.codes[i] = block.values[i] + kZero;
    return out;
  }
};

struct Q4_0 : QuantFormat<TensorType::kQ4_0, 32, 32, 4, 8> {
  static constexpr const char* kName = "Q4_0";
  struct Block {
    Half scale;
    uint8_t nibbles[16];  // Weights 0-15 in the low halves, 16-31 in the high.
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out;
    out.scale = block.scale;
    for (int i = 0; i < 16; ++i) {
      out.codes[i] = block.nibbles[i] & 15;
      out.codes[i + 16] = block.nibbles[i] >> 4;
    }
    return out;
  }
};

// The part that Q4_K and Q5_K share. `six_bits` holds 8 scales and 8 minimums:
// bytes 0-3 and 4-7 have those of groups 0-3 in their low six bits. Groups 4-7
// have their low four bits in bytes 8-11, and their top two in what is left.
// Each 32 bytes of `nibbles` hold one group in their low halves and the next
// in their high ones.
template <typename Block, typename Unpacked>
constexpr void UnpackScalesAndNibbles(const Block& block, Unpacked& out) {
  out.scale = block.scale;
  out.min_scale = block.min_scale;
  const uint8_t* bits = block.six_bits;
  for (int g = 0; g < 4; ++g) {
    out.group_scales[g] = static_cast<int8_t>(bits[g] & 63);
    out.group_mins[g] = bits[g + 4] & 63;
    out.group_scales[g + 4] =
        static_cast<int8_t>((bits[g + 8] & 15) | (bits[g] >> 6) << 4);
    out.group_mins[g + 4] = bits[g + 8] >> 4 | (bits[g + 4] >> 6) << 4;
  }
  for (int pair = 0; pair < 4; ++pair) {
    for (int i = 0; i < 32; ++i) {
      out.codes[pair * 64 + i] = block.nibbles[pair * 32 + i] & 15;
      out.codes[pair * 64 + 32 + i] = block.nibbles[pair * 32 + i] >> 4;
    }
  }
}

struct Q4_K : QuantFormat<TensorType::kQ4_K, 256, 32, 4, 0> {
  static constexpr const char* kName = "Q4_K";
  struct Block {
    Half scale;
    Half min_scale;
    uint8_t six_bits[12];
    uint8_t nibbles[128];
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out;
    UnpackScalesAndNibbles(block, out);
    return out;
  }
};

struct Q5_K : QuantFormat<TensorType::kQ5_K, 256, 32, 5, 0> {
  static constexpr const char* kName = "Q5_K";
  struct Block {
    Half scale;
    Half min_scale;
    uint8_t six_bits[12];
    uint8_t top_bits[32];  // Bit g of byte i belongs to weight i of group g.
    uint8_t nibbles[128];
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out;
    UnpackScalesAndNibbles(block, out);
    for (int g = 0; g < kGroups; ++g) {
      for (int i = 0; i < 32; ++i) {
        out.codes[g * 32 + i] |= (block.top_bits[i] >> g & 1) << 4;
      }
    }
    return out;
  }
};

struct Q6_K : QuantFormat<TensorType::kQ6_K, 256, 16, 6, 32> {
  static constexpr const char* kName = "Q6_K";
  // Each half of the block has 64 bytes of nibbles, the low ones first, and 32
  // bytes of top bits, the lowest pair first.
  struct Block {
    uint8_t nibbles[128];
    uint8_t top_bits[64];
    int8_t group_scales[16];
    Half scale;
  };

  static constexpr Unpacked Unpack(const Block& block) {
    Unpacked out;
    out.scale = block.scale;
    for (int g = 0; g < kGroups; ++g) {
      out.group_scales[g] = block.group_scales[g];
    }
    for (int run = 0; run < 8; ++run) {
      const int half = run / 4;
      const int quarter = run % 4;
      const uint8_t* low = &block.nibbles[half * 64 + quarter % 2 * 32];
      for (int i = 0; i < 32; ++i) {
        out.codes[run * 32 + i] =
            (low[i] >> (quarter / 2 * 4) & 15) |
            (block.top_bits[half * 32 + i] >> (quarter * 2) & 3) << 4;
      }
    }
    return out;
  }
};

// Calls `visit` with a value of each format.
template <typename Visitor>
constexpr void ForEachFormat(Visitor visit) {
  visit(F32{});
  visit(F16{});
  visit(BF16{});
  visit(Q8_0{});
  visit(Q4_0{});
  visit(Q4_K{});
  visit(Q5_K{});
  visit(Q6_K{});
}

// Calls `visit` with a value of the format that describes `type`.
template <typename Visitor>
constexpr void WithFormat(TensorType type, Visitor visit) {
  ForEachFormat([&]<typename Format>(Format format) {
    if (Format::kType == type) visit(format);
  });
}

}  // namespace motley

#endif  // MOTLEY_KERNELS_QUANT_FORMATS_H_
