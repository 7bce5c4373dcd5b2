// Rounds activations, for quantised products and for the cache.

#include <limits>

#include "kernels/cpu/inner/kernels.h"
#include "kernels/cpu/inner/simd.h"
#include "kernels/cpu/layout.h"

namespace motley::cpu::MOTLEY_ISA {
namespace {

template <int kValues>
void RoundBlock(const float* in, Int8Block<kValues>& block) {
  // Compared as integers, a NaN is the largest, and so it lands in the scale.
  Ints largest = {};
  for (int i = 0; i < kValues; i += kLanes) {
    const Ints magnitude = As<Ints>(Load(in + i)) & 0x7fffffff;
    largest = magnitude > largest ? magnitude : largest;
  }
  block.scale = As<float>(LargestOf(largest)) / 127;
  const bool invertible = block.scale >= std::numeric_limits<float>::min();
  const float inverse = invertible ? 1 / block.scale : 0;

  for (int run = 0; run < kValues / 32; ++run, in += 32) {
    Ints rounded[4];
    MOTLEY_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Floats scaled = Load(&in[i * kLanes]) * inverse;
      rounded[i] =
          As<Ints>(As<Words>(scaled + kRounder) - As<uint32_t>(kRounder));
    }
    int8_t* values = &block.values[run * 32];
    StoreBytes(rounded, values);
    const Ints quads = DotShorts(
        DotBytes(Words{} + 0x01010101, LoadAs<Words>(values)), Shorts{} + 1);
    const int front = quads[0] + quads[1] + quads[2] + quads[3];
    const int back = quads[4] + quads[5] + quads[6] + quads[7];
    block.sums_of_16[2 * run] = static_cast<int16_t>(front);
    block.sums_of_16[2 * run + 1] = static_cast<int16_t>(back);
    block.sums_of_32[run] = static_cast<int16_t>(front + back);
  }
}

template <int kValues>
void RoundBlocks(const float* in, int count, void* blocks) {
  auto* block = static_cast<Int8Block<kValues>*>(blocks);
  for (int i = 0; i < count; i += kValues) RoundBlock(in + i, *block++);
}

}  // namespace

void RoundToInt8(const float* in, int count, int block_values, void* blocks) {
  (block_values == 32 ? RoundBlocks<32> : RoundBlocks<256>)(in, count, blocks);
}

void RoundToHalf(const float* in, int count, Half* out) {
  ForEachVector(count,
                [&](int i, int n) { Store(Load(in + i, n), out + i, n); });
}

}  // namespace motley::cpu::MOTLEY_ISA
