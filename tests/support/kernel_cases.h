// Operands and measures for comparing a backend with the reference.

#ifndef MOTLEY_TESTS_SUPPORT_KERNEL_CASES_H_
#define MOTLEY_TESTS_SUPPORT_KERNEL_CASES_H_

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <random>
#include <string>
#include <vector>

#include "kernels/operands.h"
#include "kernels/quant/quantize.h"
#include "kernels/quant/rescale.h"
#include "kernels/weight_source.h"
#include "tests/support/random_floats.h"

namespace motley {

using Values = std::vector<float>;

// The largest difference, as a part of the largest wanted value.
inline double Error(const Values& got, const Values& want) {
  double difference = 0;
  double largest = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    if (std::isnan(got.at(i) - want[i])) return INFINITY;
    difference = std::max<double>(difference, std::abs(got[i] - want[i]));
    largest = std::max<double>(largest, std::abs(want[i]));
  }
  return difference / largest;
}

// Inputs that int8 holds exactly, so that a quantised product has no excuse.
inline Values WholeInputs(int count, uint32_t seed) {
  Values values = RandomFloats(count, seed, 127);
  for (int i = 0; i < count; ++i) {
    const float block_scale = 0x1p-7F * static_cast<float>(1 + i / 256 % 3);
    values[i] = (i % 16 == 5 ? -127 : std::round(values[i])) * block_scale;
  }
  return values;
}

struct Stored {
  // Quantised blocks are random bits, or all `filler`, so that every code and
  // scale turns up.
  Stored(TensorType type, int matrices, int rows, int cols, int filler = -1)
      : bytes(BytesOf(type, int64_t{matrices} * rows * cols)),
        source{type, bytes.data(), matrices, rows, cols, {{0, rows}}} {
    const TypeInfo& info = InfoOf(type);
    if (info.block_weights == 1) {
      Quantize(type, RandomFloats(int64_t{matrices} * rows * cols, rows),
               bytes.data());
      return;
    }
    std::mt19937 random(rows);
    for (std::byte& byte : bytes) {
      byte = static_cast<std::byte>(filler < 0 ? random() : filler);
    }
    std::byte* block = bytes.data();
    for (const float scale :
         RandomFloats(std::ssize(bytes) / info.block_bytes, cols, 0.01F)) {
      Rescale(type, scale, block);
      block += info.block_bytes;
    }
  }

  std::vector<std::byte> bytes;
  WeightSource source;
};

// Bytes that give a type its largest codes and scales, of either sign.
inline std::vector<int> ExtremeFillers(TensorType type) {
  if (CanQuantize(type)) return {0xff, 0x80, 0x7f};
  return {0xff, 0x01};
}

// Between them, each type is used for keys and for values, with f16 and
// without.
inline constexpr CacheTypes kQuantisedCaches[] = {
    {TensorType::kQ8_0, TensorType::kQ4_0},
    {TensorType::kQ4_0, TensorType::kF16},
    {TensorType::kF16, TensorType::kQ8_0}};

inline std::string NameOf(CacheTypes types) {
  return std::string(InfoOf(types.keys).name) + " keys and " +
         InfoOf(types.values).name + " values";
}

void InSteps(int rows, int step_rows, auto run) {
  for (int first = 0; first < rows; first += step_rows) {
    run(Range{first, std::min(first + step_rows, rows)});
  }
}

}  // namespace motley

#endif  // MOTLEY_TESTS_SUPPORT_KERNEL_CASES_H_
