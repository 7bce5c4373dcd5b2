// Searches through long rows in host memory.

#ifndef MOTLEY_KERNELS_SCANS_H_
#define MOTLEY_KERNELS_SCANS_H_

#include <bit>
#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"

namespace motley {

// The first index from `at` on whose value passes `test`, or the end. It skips
// whole runs, in a loop that compilers vectorise.
template <typename Test>
size_t FindFrom(absl::Span<const float> values, size_t at, Test test) {
  constexpr size_t kRun = 64;
  for (; at + kRun <= values.size(); at += kRun) {
    const float* run = &values[at];
    int passed = 0;
    for (size_t i = 0; i < kRun; ++i) passed += test(run[i]) ? 1 : 0;
    if (passed > 0) break;
  }
  while (at < values.size() && !test(values[at])) ++at;
  return at;
}

inline bool AllFinite(absl::Span<const float> values) {
  constexpr uint32_t kExponent = 0x7f800000;
  return FindFrom(values, 0, [](float value) {
           return (std::bit_cast<uint32_t>(value) & kExponent) == kExponent;
         }) == values.size();
}

}  // namespace motley

#endif  // MOTLEY_KERNELS_SCANS_H_
