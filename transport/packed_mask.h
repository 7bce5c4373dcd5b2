// The form in which a mask of allowed tokens travels. Of each run of 32 words
// it keeps those that are not 0, after a word that says which they are. Most
// masks allow few tokens, and shrink to a thirtieth.

#ifndef MOTLEY_TRANSPORT_PACKED_MASK_H_
#define MOTLEY_TRANSPORT_PACKED_MASK_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "base/units.h"

namespace motley {

// Empty, it stands for no mask.
using PackedMask = std::vector<uint32_t>;

constexpr int MaskWords(int vocabulary) {
  return DivideRoundingUp(vocabulary, 32);
}

// A bound on what a mask adds to a step.
constexpr int64_t MaxPackedMaskBytes(int vocabulary) {
  const int words = MaskWords(vocabulary);
  return int64_t{sizeof(uint32_t)} * (1 + words + DivideRoundingUp(words, 32));
}

// Never empty. Words that `mask` lacks count as 0.
inline PackedMask PackMask(absl::Span<const uint32_t> mask, int vocabulary) {
  mask = mask.subspan(0, MaskWords(vocabulary));
  PackedMask packed(mask.size() + mask.size() / 32 + 2);
  size_t size = 0;
  for (size_t first = 0; first < mask.size(); first += 32) {
    uint32_t kept = 0;
    const size_t header = size++;
    for (size_t i = first; i < std::min(first + 32, mask.size()); ++i) {
      packed[size] = mask[i];
      size += mask[i] != 0;
      kept |= uint32_t{mask[i] != 0} << i % 32;
    }
    packed[header] = kept;
  }
  packed.resize(std::max<size_t>(size, 1));
  return packed;
}

// Overwrites all of `mask`. It stays within both, whatever `packed` holds.
inline void UnpackMask(const PackedMask& packed, absl::Span<uint32_t> mask) {
  std::ranges::fill(mask, 0);
  for (size_t first = 0, at = 0; at < packed.size(); first += 32) {
    for (uint32_t kept = packed[at++]; kept != 0; kept &= kept - 1) {
      const size_t word = first + std::countr_zero(kept);
      if (word >= mask.size() || at == packed.size()) return;
      mask[word] = packed[at++];
    }
  }
}

}  // namespace motley

#endif  // MOTLEY_TRANSPORT_PACKED_MASK_H_
