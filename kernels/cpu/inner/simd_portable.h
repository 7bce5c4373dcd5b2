// simd.h for any CPU. simd_avx2.h says what each function does.

#ifndef MOTLEY_KERNELS_CPU_INNER_SIMD_PORTABLE_H_
#define MOTLEY_KERNELS_CPU_INNER_SIMD_PORTABLE_H_

#include <array>

#include "kernels/cpu/inner/vectors.h"
#include "kernels/quant/half.h"

namespace motley::cpu::MOTLEY_ISA {

MOTLEY_INLINE Floats MulAdd(Floats a, Floats b, Floats c) { return a * b + c; }

MOTLEY_INLINE Words LoadWidened(const void* from) {
  using Narrow = uint16_t __attribute__((vector_size(16)));
  return __builtin_convertvector(LoadAs<Narrow>(from), Words);
}

MOTLEY_INLINE Floats Load(const Half* from) {
  const Words bits = LoadWidened(from);
  const Words magnitude = (bits & 0x7fff) << 13;
  // All ones where the exponent is, which marks infinities and NaNs.
  const auto special = As<Words>(As<Ints>(0x0f7fffff - magnitude) >> 31);
  return As<Floats>(As<Words>(As<Floats>(magnitude) * 0x1p112F) |
                    (special & 0x7f800000) | (bits & 0x8000) << 16);
}

MOTLEY_INLINE Floats Load(const BFloat16* from) {
  return As<Floats>(LoadWidened(from) << 16);
}

MOTLEY_INLINE void Store(Floats vector, Half* to, int count) {
  for (int i = 0; i < count; ++i) to[i] = ToHalf(vector[i]);
}

MOTLEY_INLINE void StoreBytes(const Ints (&v)[4], int8_t* to) {
  for (int i = 0; i < 4 * kLanes; ++i) {
    to[i] = static_cast<int8_t>(v[i / kLanes][i % kLanes]);
  }
}

MOTLEY_INLINE Shorts EvenBytes(Words bytes) {
  return As<Shorts>(bytes << 8) >> 8;
}
MOTLEY_INLINE Shorts OddBytes(Words bytes) { return As<Shorts>(bytes) >> 8; }

MOTLEY_INLINE Shorts DotSignedBytes(Words a, Words b) {
  return EvenBytes(a) * EvenBytes(b) + OddBytes(a) * OddBytes(b);
}

// Codes never have their top bit set.
MOTLEY_INLINE Shorts DotBytes(Words unsigned_bytes, Words signed_bytes) {
  return DotSignedBytes(unsigned_bytes, signed_bytes);
}

MOTLEY_INLINE Ints DotShorts(Shorts a, Shorts b) {
  const auto low = [](Shorts v) { return As<Ints>(As<Words>(v) << 16) >> 16; };
  return low(a) * low(b) + (As<Ints>(a) >> 16) * (As<Ints>(b) >> 16);
}

MOTLEY_INLINE Shorts WidenBytes(Words bytes, uint32_t first, uint32_t second) {
  return OddBytes((bytes >> (8 * first) & 0xff) << 8 | bytes >> (8 * second)
                                                                    << 24);
}

[[gnu::noinline]] inline Words PickBytes(Words table, Words picks) {
  using Bytes = std::array<uint8_t, sizeof(Words)>;
  auto bytes = As<Bytes>(picks);
  for (uint8_t& byte : bytes) byte = As<Bytes>(table)[byte];
  return As<Words>(bytes);
}

template <typename Index>
[[gnu::noinline]] Words Gather(const uint32_t* table, const void* words,
                               int place) {
  const auto* indices =
      static_cast<const std::byte*>(words) + place * sizeof(Index);
  Words entries = {};
  for (int i = 0; i < kLanes; ++i) {
    entries[i] = table[LoadAs<Index>(indices + 4 * i)];
  }
  return entries;
}

inline constexpr int kRegisterInputs = 1;

template <typename Vector>
MOTLEY_INLINE void KeepInRegister(Vector& /*vector*/) {}

}  // namespace motley::cpu::MOTLEY_ISA

#endif  // MOTLEY_KERNELS_CPU_INNER_SIMD_PORTABLE_H_
