// What a quantised cache keeps of 32 values of one head. Every backend arrives
// at the same scale and codes, and stores them in an order of its own.
//
// A block x is kept as Hx / 32, where H is the Hadamard matrix of ones and
// minus ones. That spreads an outlier, of which keys have many, over the whole
// block. As HH = 32, attention never has to restore x: it multiplies its
// queries by H, and likewise its weighted sums of values. Zeros fill a head's
// last block.

#ifndef MOTLEY_KERNELS_CACHE_BLOCK_H_
#define MOTLEY_KERNELS_CACHE_BLOCK_H_

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/quant/half.h"
#include "kernels/quant/tensor_type.h"

namespace motley {

inline constexpr int kCacheBlockValues = 32;

// A code stands for (code - ZeroCodeOf(type)) * scale.
constexpr int ZeroCodeOf(TensorType type) {
  return type == TensorType::kQ8_0 ? 128 : 8;
}

// Orders values by magnitude and then by sign, with NaN above all.
constexpr uint32_t RankOf(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return bits << 1 | bits >> 31;
}

constexpr float ValueOfRank(uint32_t rank) {
  return std::bit_cast<float>(rank >> 1 | rank << 31);
}

// The size of the scale that `value` needs, in a block whose value of the
// highest rank is `extreme`. The codes reach one step further on that side.
// Clipping the other would not do: an outlier becomes values of both signs and
// nearly one size, whose errors would add up.
constexpr float StepFor(TensorType type, float value, float extreme) {
  const bool opposite = (value < 0) != (extreme < 0);
  return ValueOfRank(RankOf(value) & ~1U) /
         static_cast<float>(ZeroCodeOf(type) - (opposite ? 1 : 0));
}

// The scale, yet to be rounded to a half, from the highest rank of those sizes.
constexpr float ScaleOf(uint32_t step_rank, float extreme) {
  return extreme < 0 ? ValueOfRank(step_rank) : -ValueOfRank(step_rank);
}

constexpr uint8_t NearestCode(TensorType type, float value, float scale) {
  const auto zero = static_cast<float>(ZeroCodeOf(type));
  const float code = (scale == 0 ? 0 : value / scale) + (zero + 0.5F);
  return static_cast<uint8_t>(code > 0 ? std::min(code, 2 * zero - 1) : 0);
}

// x = Hx. Where codes depend on it, others must keep this order of sums.
constexpr void Hadamard(float* x) {
  for (int distance = 1; distance < kCacheBlockValues; distance *= 2) {
    for (int run = 0; run < kCacheBlockValues; run += 2 * distance) {
      for (int i = run; i < run + distance; ++i) {
        const float difference = x[i] - x[i + distance];
        x[i] += x[i + distance];
        x[i + distance] = difference;
      }
    }
  }
}

struct CacheBlock {
  // Of as many of the `count` values as fit.
  CacheBlock(TensorType type, const float* values, int count) {
    float x[kCacheBlockValues] = {};
    std::copy_n(values, std::min(count, kCacheBlockValues), x);
    Hadamard(x);
    uint32_t rank = 0;
    for (float& value : x) {
      value /= kCacheBlockValues;
      rank = std::max(rank, RankOf(value));
    }
    const float extreme = ValueOfRank(rank);
    uint32_t step_rank = 0;
    for (const float value : x) {
      step_rank = std::max(step_rank, RankOf(StepFor(type, value, extreme)));
    }
    scale = ToHalf(ScaleOf(step_rank, extreme));
    for (int i = 0; i < kCacheBlockValues; ++i) {
      codes[i] = NearestCode(type, x[i], ToFloat(scale));
    }
  }

  // Byte i of the 16 that hold codes of four bits.
  uint8_t Nibbles(int i) const {
    return codes[i] | codes[i + kCacheBlockValues / 2] << 4;
  }

  Half scale;
  uint8_t codes[kCacheBlockValues];
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_CACHE_BLOCK_H_
