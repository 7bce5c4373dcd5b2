// How the CPU keeps quantised keys and values.
//
// One head's keys in a page, or its values, are a run of strips. A strip has
// the same CacheBlock of each of the page's tokens: their scales, and then
// their bytes of codes. Those lie [byte][token] for keys and [token][byte] for
// values, so that neighbours are neighbouring rows of a panel. No two tokens
// share a byte.

#ifndef MOTLEY_KERNELS_CPU_CACHE_STRIP_H_
#define MOTLEY_KERNELS_CPU_CACHE_STRIP_H_

#include "kernels/cache_block.h"
#include "kernels/operands.h"

namespace motley::cpu {

inline constexpr int kStripScaleBytes = kPageTokens * sizeof(Half);

// Of one block.
constexpr int CodeBytesOf(TensorType type) {
  return kCacheBlockValues / (type == TensorType::kQ8_0 ? 1 : 2);
}

constexpr int StripBytesOf(TensorType type) {
  return kStripScaleBytes + kPageTokens * CodeBytesOf(type);
}

}  // namespace motley::cpu

#endif  // MOTLEY_KERNELS_CPU_CACHE_STRIP_H_
