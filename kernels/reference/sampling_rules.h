// The parts of Sampler's definition that a card follows to the last bit. They
// are constexpr, which lets its code call them.

#ifndef MOTLEY_KERNELS_REFERENCE_SAMPLING_RULES_H_
#define MOTLEY_KERNELS_REFERENCE_SAMPLING_RULES_H_

#include <algorithm>
#include <cstdint>
#include <limits>

namespace motley {

inline constexpr float kBanned = -std::numeric_limits<float>::infinity();

// Extreme settings must not overflow: infinity means a ban, and only that.
constexpr float ClampLogit(double logit) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(logit, -kLargest, kLargest));
}

constexpr float Biased(float logit, float bias) {
  if (logit == kBanned || bias == kBanned) return kBanned;
  return ClampLogit(double{logit} + bias);
}

struct Penalties {
  // To a token that stands `count` times among the recent ones.
  constexpr float Apply(float logit, int count) const {
    if (logit == kBanned || count == 0) return logit;
    const double scaled =
        logit > 0 ? double{logit} / repeat : double{logit} * repeat;
    return ClampLogit(scaled - count * double{frequency} - presence);
  }

  float repeat = 1;
  float frequency = 0;
  float presence = 0;
};

// The random number behind a draw, in [0, 1).
constexpr double UniformFor(uint64_t seed, int position) {
  // SplitMix64's output function.
  const auto scramble = [](uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  };
  const uint64_t bits =
      scramble(scramble(seed) + 0x9e3779b97f4a7c15 * (position + uint64_t{1}));
  return static_cast<double>(bits >> 11) * 0x1p-53;
}

}  // namespace motley

#endif  // MOTLEY_KERNELS_REFERENCE_SAMPLING_RULES_H_
