// Conversions of the 16-bit float formats, for any CPU.

#ifndef MOTLEY_KERNELS_QUANT_HALF_H_
#define MOTLEY_KERNELS_QUANT_HALF_H_

#include <bit>
#include <cstdint>

namespace motley {

// IEEE 754 binary16.
enum class Half : uint16_t {};
// The upper half of a binary32.
enum class BFloat16 : uint16_t {};

constexpr float ToFloat(float value) { return value; }

constexpr float ToFloat(BFloat16 value) {
  return std::bit_cast<float>(static_cast<uint32_t>(value) << 16);
}

constexpr float ToFloat(Half value) {
  const auto bits = static_cast<uint32_t>(value);
  const uint32_t magnitude = (bits & 0x7fff) << 13;
  // Multiplying moves the exponent's bias, and normalises subnormals too.
  const uint32_t result =
      magnitude >= 0x7c00 << 13
          ? magnitude | 0x7f800000
          : std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F);
  return std::bit_cast<float>(result | (bits & 0x8000) << 16);
}

// Rounds to nearest, ties to even. What is too large becomes infinity.
constexpr Half ToHalf(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffff;
  uint32_t result = 0;
  if (magnitude > 0x7f800000) {
    result = 0x7e00;
  } else if (magnitude >= std::bit_cast<uint32_t>(65520.0F)) {
    result = 0x7c00;
  } else if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
    // Floats near 0.5 are 2^-24 apart, as subnormal halves are.
    result = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) -
             std::bit_cast<uint32_t>(0.5F);
  } else {
    const uint32_t rounded = magnitude + 0xfff + (magnitude >> 13 & 1);
    result = (rounded >> 13) - (112 << 10);
  }
  return static_cast<Half>(result | (bits >> 16 & 0x8000));
}

// Rounds to nearest, ties to even.
constexpr BFloat16 ToBFloat16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return static_cast<BFloat16>(0x7fc0);
  return static_cast<BFloat16>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

}  // namespace motley

#endif  // MOTLEY_KERNELS_QUANT_HALF_H_
