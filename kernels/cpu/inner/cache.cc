// Loops over a quantised cache, for vectors of any width.

#include "kernels/cpu/cache_strip.h"
#include "kernels/cpu/inner/kernels.h"
#include "kernels/cpu/inner/simd.h"
#include "kernels/cpu/layout.h"

namespace motley::cpu::MOTLEY_ISA {
namespace {

using enum TensorType;

// Calls `store(0, values)` for a vector's worth of bytes. If they hold nibbles,
// `store(16, values)` follows for the high ones.
template <TensorType kType, typename Storer>
MOTLEY_INLINE void Decode(const std::byte* bytes, Floats scales, Storer store) {
  Ints codes = {};
  MOTLEY_UNROLL
  for (int i = 0; i < kLanes; ++i) codes[i] = static_cast<uint8_t>(bytes[i]);
  const Floats lowest = scales * static_cast<float>(-ZeroCodeOf(kType));
  if constexpr (kType == kQ8_0) {
    store(0, MulAdd(ToFloats(codes), scales, lowest));
  } else {
    store(0, MulAdd(ToFloats(codes & 15), scales, lowest));
    store(CodeBytesOf(kType), MulAdd(ToFloats(codes >> 4), scales, lowest));
  }
}

MOTLEY_INLINE Floats LoadScales(const std::byte* strip, int token) {
  return Load(reinterpret_cast<const Half*>(strip) + token);
}

template <TensorType kType>
void ExpandKeyStrips(const std::byte* strip, int strips, float* panels) {
  constexpr int kBytes = CodeBytesOf(kType);
  const int cols = strips * kCacheBlockValues;
  for (int col = 0; col < cols;
       col += kCacheBlockValues, strip += StripBytesOf(kType)) {
    for (int token = 0; token < kPageTokens; token += kLanes) {
      const Floats scales = LoadScales(strip, token);
      float* out = panels + (token / kPanelRows * cols + col) * kPanelRows +
                   token % kPanelRows;
      MOTLEY_UNROLL
      for (int i = 0; i < kBytes; ++i) {
        Decode<kType>(strip + kStripScaleBytes + i * kPageTokens + token,
                      scales, [&](int later, Floats values) {
                        Store(values, out + (i + later) * kPanelRows);
                      });
      }
    }
  }
}

template <TensorType kType>
void ExpandValueStrips(const std::byte* strip, int strips, float* panels) {
  constexpr int kBytes = CodeBytesOf(kType);
  for (int s = 0; s < strips; ++s, strip += StripBytesOf(kType)) {
    float scales[kPageTokens];
    for (int token = 0; token < kPageTokens; token += kLanes) {
      Store(LoadScales(strip, token), scales + token);
    }
    for (int token = 0; token < kPageTokens; ++token) {
      float* out =
          panels + s * kCacheBlockValues * kPageTokens + token * kPanelRows;
      MOTLEY_UNROLL
      for (int i = 0; i < kBytes; i += kLanes) {
        Decode<kType>(
            strip + kStripScaleBytes + token * kBytes + i, Splat(scales[token]),
            [&](int later, Floats values) {
              const int row = i + later;
              Store(values, out + row / kPanelRows * kPanelRows * kPageTokens +
                                row % kPanelRows);
            });
      }
    }
  }
}

// The steps of Hadamard() that stay within a vector.
template <int kDistance = 1>
MOTLEY_INLINE Floats HadamardOfLanes(Floats x) {
  if constexpr (kDistance == kLanes) {
    return x;
  } else {
    Floats partners = {};
    Floats signs = {};
    MOTLEY_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      partners[i] = x[i ^ kDistance];
      signs[i] = (i & kDistance) == 0 ? 1 : -1;
    }
    return HadamardOfLanes<2 * kDistance>(MulAdd(x, signs, partners));
  }
}

}  // namespace

void ExpandKeys(TensorType type, const std::byte* strips, int count,
                float* panels) {
  (type == kQ8_0 ? ExpandKeyStrips<kQ8_0>
                 : ExpandKeyStrips<kQ4_0>)(strips, count, panels);
}

void ExpandValues(TensorType type, const std::byte* strips, int count,
                  float* panels) {
  (type == kQ8_0 ? ExpandValueStrips<kQ8_0>
                 : ExpandValueStrips<kQ4_0>)(strips, count, panels);
}

void HadamardOfBlocks(int count, float* x) {
  constexpr int kVectors = kCacheBlockValues / kLanes;
  for (const float* end = x + count; x < end; x += kCacheBlockValues) {
    Floats v[kVectors];
    MOTLEY_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      v[i] = HadamardOfLanes(Load(x + i * kLanes));
    }
    MOTLEY_UNROLL
    for (int distance = 1; distance < kVectors; distance *= 2) {
      MOTLEY_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        if ((i & distance) != 0) continue;
        const Floats difference = v[i] - v[i + distance];
        v[i] += v[i + distance];
        v[i + distance] = difference;
      }
    }
    MOTLEY_UNROLL
    for (int i = 0; i < kVectors; ++i) Store(v[i], x + i * kLanes);
  }
}

}  // namespace motley::cpu::MOTLEY_ISA
