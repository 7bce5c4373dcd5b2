#include "kernels/quant/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <type_traits>

#include "kernels/quant/formats.h"

namespace motley {
namespace {

// The search rounds every weight up to some thirty times, so it works on
// vectors of a width that every 64-bit CPU has.
constexpr int kLanes = 4;
using Lanes = float __attribute__((vector_size(kLanes * sizeof(float))));

constexpr float kInfinity = std::numeric_limits<float>::infinity();

float Sum(Lanes v) { return (v[0] + v[1]) + (v[2] + v[3]); }

// The nearest integer in [low, high]. NaN gives `low`.
template <typename T>
T RoundInto(T value, float low, float high) {
  constexpr float kNoFraction = 0x1.8p23F;  // Floats near it are 1 apart.
  value = value > low ? value : low;
  value = value < high ? value : high;
  return (value + kNoFraction) - kNoFraction;
}

float Inverse(float value) { return value == 0 ? 0 : 1 / value; }

Half ToFiniteHalf(float value) {
  return ToHalf(std::clamp(value, -65504.0F, 65504.0F));
}

// The values that a group can hold: step * level - min, for integer levels.
struct Grid {
  float step = 0;
  float min = 0;
};

// Weights that share a grid.
template <typename Format>
class Group {
 public:
  explicit Group(const float* weights) {
    std::memcpy(weights_, weights, sizeof(weights_));
    for (int i = 0; i < Format::kGroup; ++i) {
      sum_ += weights[i];
      least_ = std::min(least_, weights[i]);
      greatest_ = std::max(greatest_, weights[i]);
    }
  }

  // Tries grids a little wider and narrower than the weights' range. Each gives
  // the weights levels, and least squares gives those levels their best grid.
  Grid BestGrid() const {
    constexpr int kTries = Format::kHasMins ? 24 : Format::kBits == 8 ? 4 : 12;
    Grid best;
    float best_loss = kInfinity;
    const auto improve_on = [&](Grid guess) {
      const Sums sums = SumsOn(guess);
      const Grid fitted = Fit(sums);
      if (const float loss = Loss(fitted, sums); loss < best_loss) {
        best_loss = loss;
        best = fitted;
      }
    };
    for (int i = 0; i < kTries; ++i) improve_on(Guess(i));
    if constexpr (Format::kHasMins) improve_on(best);
    return best;
  }

  // The squared error on `grid`, less a constant of the group.
  float Loss(Grid grid) const { return Loss(grid, SumsOn(grid)); }

  void WriteCodes(Grid grid, uint8_t* codes) const {
    for (int i = 0; i < kVectors; ++i) {
      const Lanes levels = Levels(i, grid.min, Inverse(grid.step));
      for (int lane = 0; lane < kLanes; ++lane) {
        *codes++ = static_cast<int>(levels[lane]) + Format::kZero;
      }
    }
  }

 private:
  static constexpr int kVectors = Format::kGroup / kLanes;
  static constexpr float kCount = Format::kGroup;
  static constexpr float kHighest = (1 << Format::kBits) - 1 - Format::kZero;
  // Kernels may negate a byte, which -128 would not survive.
  static constexpr float kLowest = std::max(-Format::kZero, -127);

  struct Sums {
    float levels;
    float squared_levels;
    float products;  // Of each weight and its level.
  };

  Grid Guess(int attempt) const {
    if constexpr (Format::kHasMins) {
      // Each width is tried against the low end, in the middle, and against the
      // high end of the range.
      const int width = attempt / 3;
      const int place = attempt % 3;
      const float range = greatest_ - least_;
      const float step =
          range / (kHighest - 1 + 0.4F * static_cast<float>(width));
      const float excess = step * kHighest - range;
      return {step, excess * static_cast<float>(place) / 2 - least_};
    } else {
      // There is one more level below zero than above, so the step takes the
      // sign that puts the largest weight there.
      const auto n = static_cast<float>(attempt);
      const float largest = greatest_ > -least_ ? greatest_ : least_;
      const float slack = Format::kBits == 8   ? n
                          : Format::kBits == 6 ? n / 2 - 1
                                               : n / 4 - 1.25F;
      return {largest / (kLowest + slack), 0};
    }
  }

  Lanes Levels(int vector, float min, float inverse_step) const {
    return RoundInto((weights_[vector] + min) * inverse_step, kLowest,
                     kHighest);
  }

  Sums SumsOn(Grid grid) const {
    const float inverse_step = Inverse(grid.step);
    Lanes levels = {};
    Lanes squared_levels = {};
    Lanes products = {};
    for (int i = 0; i < kVectors; ++i) {
      const Lanes level = Levels(i, grid.min, inverse_step);
      if constexpr (Format::kHasMins) levels += level;
      squared_levels += level * level;
      products += level * weights_[i];
    }
    return {Sum(levels), Sum(squared_levels), Sum(products)};
  }

  Grid Fit(const Sums& sums) const {
    if constexpr (Format::kHasMins) {
      const float step =
          (kCount * sums.products - sums.levels * sum_) *
          Inverse(kCount * sums.squared_levels - sums.levels * sums.levels);
      const float min = (step * sums.levels - sum_) / kCount;
      if (step >= 0 && min >= 0) return {step, min};  // Both are unsigned.
    }
    return {sums.products * Inverse(sums.squared_levels), 0};
  }

  float Loss(Grid grid, const Sums& sums) const {
    return grid.step * (grid.step * sums.squared_levels - 2 * sums.products) +
           grid.min *
               (kCount * grid.min + 2 * (sum_ - grid.step * sums.levels));
  }

  Lanes weights_[kVectors];
  float sum_ = 0;
  float least_ = 0;  // The range always takes in zero.
  float greatest_ = 0;
};

template <typename Format>
  requires(Format::kGroups == 1)
typename Format::Unpacked Encode(const float* weights) {
  const Group<Format> group(weights);
  typename Format::Unpacked out;
  out.scale = ToFiniteHalf(group.BestGrid().step);
  group.WriteCodes({ToFloat(out.scale), 0}, out.codes);
  return out;
}

// Here the groups' grids are themselves quantised, as small multiples of the
// block's two scales. The nearest multiples are not always the best ones, so
// their neighbours are tried too.
template <typename Format>
  requires(Format::kGroups > 1)
typename Format::Unpacked Encode(const float* weights) {
  constexpr float kLow = Format::kHasMins ? 0 : -128;
  constexpr float kHigh = Format::kHasMins ? 63 : 127;
  constexpr int kMinReach = Format::kHasMins ? 1 : 0;

  std::array<Grid, Format::kGroups> ideal;
  Grid largest;
  for (int g = 0; g < Format::kGroups; ++g) {
    ideal[g] = Group<Format>(weights + g * Format::kGroup).BestGrid();
    if (std::abs(ideal[g].step) > std::abs(largest.step)) {
      largest.step = ideal[g].step;
    }
    largest.min = std::max(largest.min, ideal[g].min);
  }
  typename Format::Unpacked out;
  out.scale = ToFiniteHalf(largest.step / (Format::kHasMins ? kHigh : kLow));
  out.min_scale = ToFiniteHalf(largest.min / kHigh);
  const Grid unit = {ToFloat(out.scale), ToFloat(out.min_scale)};

  for (int g = 0; g < Format::kGroups; ++g) {
    const Group<Format> group(weights + g * Format::kGroup);
    Grid best;
    float best_loss = kInfinity;
    for (int i = -1; i <= 1; ++i) {
      for (int j = -kMinReach; j <= kMinReach; ++j) {
        const float steps = RoundInto(
            ideal[g].step * Inverse(unit.step) + static_cast<float>(i), kLow,
            kHigh);
        const float mins = RoundInto(
            ideal[g].min * Inverse(unit.min) + static_cast<float>(j), 0, kHigh);
        const Grid grid = {unit.step * steps, unit.min * mins};
        if (const float loss = group.Loss(grid); loss < best_loss) {
          best_loss = loss;
          best = grid;
          out.group_scales[g] = static_cast<int8_t>(steps);
          out.group_mins[g] = static_cast<uint8_t>(mins);
        }
      }
    }
    group.WriteCodes(best, out.codes + g * Format::kGroup);
  }
  return out;
}

// Each Pack() undoes an Unpack() of scalar_formats.h, into a block of zeros.

void Pack(const Q8_0::Unpacked& in, Q8_0::Block& block) {
  block.scale = in.scale;
  for (int i = 0; i < 32; ++i) {
    block.values[i] = static_cast<int8_t>(in.codes[i] - Q8_0::kZero);
  }
}

void Pack(const Q4_0::Unpacked& in, Q4_0::Block& block) {
  block.scale = in.scale;
  for (int i = 0; i < 16; ++i) {
    block.nibbles[i] = in.codes[i] | in.codes[i + 16] << 4;
  }
}

template <typename Unpacked, typename Block>
void PackScalesAndNibbles(const Unpacked& in, Block& block) {
  block.scale = in.scale;
  block.min_scale = in.min_scale;
  for (int g = 0; g < 4; ++g) {
    const auto late_scale = static_cast<uint8_t>(in.group_scales[g + 4]);
    const uint8_t late_min = in.group_mins[g + 4];
    block.six_bits[g] = in.group_scales[g] | (late_scale >> 4) << 6;
    block.six_bits[g + 4] = in.group_mins[g] | (late_min >> 4) << 6;
    block.six_bits[g + 8] = (late_scale & 15) | (late_min & 15) << 4;
  }
  for (int i = 0; i < 256; ++i) {
    block.nibbles[i / 64 * 32 + i % 32] |= (in.codes[i] & 15)
                                           << (i / 32 % 2 * 4);
  }
}

void Pack(const Q4_K::Unpacked& in, Q4_K::Block& block) {
  PackScalesAndNibbles(in, block);
}

void Pack(const Q5_K::Unpacked& in, Q5_K::Block& block) {
  PackScalesAndNibbles(in, block);
  for (int i = 0; i < 256; ++i) {
    block.top_bits[i % 32] |= (in.codes[i] >> 4) << (i / 32);
  }
}

void Pack(const Q6_K::Unpacked& in, Q6_K::Block& block) {
  block.scale = in.scale;
  std::ranges::copy(in.group_scales, block.group_scales);
  for (int i = 0; i < 256; ++i) {
    const int half = i / 128;
    const int quarter = i / 32 % 4;
    block.nibbles[half * 64 + i % 64] |= (in.codes[i] & 15)
                                         << (quarter / 2 * 4);
    block.top_bits[half * 32 + i % 32] |= (in.codes[i] >> 4) << (quarter * 2);
  }
}

using Encodable = FormatList<F32, F16, BF16, Q8_0, Q4_0, Q4_K, Q5_K, Q6_K>;

}  // namespace

bool CanQuantize(TensorType type) {
  bool found = false;
  Encodable::With(type, [&](auto /*format*/) { found = true; });
  return found;
}

void Quantize(TensorType type, std::span<const float> weights, std::byte* out) {
  if (!CanQuantize(type)) std::abort();
  Encodable::With(type, [&]<typename Format>(Format) {
    for (size_t at = 0; at < weights.size(); at += Format::kWeights) {
      typename Format::Block block = {};
      if constexpr (Quantised<Format>) {
        Pack(Encode<Format>(&weights[at]), block);
      } else if constexpr (std::is_same_v<Format, F16>) {
        block = ToHalf(weights[at]);
      } else if constexpr (std::is_same_v<Format, BF16>) {
        block = ToBFloat16(weights[at]);
      } else {
        block = weights[at];
      }
      std::memcpy(out + at / Format::kWeights * sizeof(block), &block,
                  sizeof(block));
    }
  });
}

}  // namespace motley
