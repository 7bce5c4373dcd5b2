#ifndef MOTLEY_TESTS_SUPPORT_RANDOM_FLOATS_H_
#define MOTLEY_TESTS_SUPPORT_RANDOM_FLOATS_H_

#include <cstdint>
#include <random>
#include <vector>

namespace motley {

// Spread evenly from -limit to limit, and the same for the same seed.
inline std::vector<float> RandomFloats(int64_t count, uint32_t seed,
                                       float limit = 1) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) {
    value = (static_cast<float>(random() >> 8) * 0x1p-23F - 1) * limit;
  }
  return values;
}

}  // namespace motley

#endif  // MOTLEY_TESTS_SUPPORT_RANDOM_FLOATS_H_
