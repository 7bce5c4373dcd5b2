#include "kernels/quant/rescale.h"

#include <cstring>

#include "kernels/quant/formats.h"

namespace motley {
namespace {

template <typename Block>
void SetScales(float scale, Block& block) {
  block.scale = ToHalf(scale);
  if constexpr (requires { block.min_scale; }) {
    block.min_scale = ToHalf(2 * scale);
  }
  if constexpr (requires { block.min; }) block.min = ToHalf(-2 * scale);
}

void SetScales(float scale, MXFP4::Block& block) {
  block.exponent = (static_cast<uint16_t>(ToBFloat16(scale)) >> 7 & 255) + 1;
}

void SetScales(float scale, IQ1_M::Block& block) {
  auto bits = static_cast<uint16_t>(ToHalf(scale));
  for (uint16_t& groups : block.groups) {
    groups = (groups & 0xfff) | bits << 12;
    bits >>= 4;
  }
}

}  // namespace

void Rescale(TensorType type, float scale, std::byte* block) {
  WithFormat(type, [&]<typename Format>(Format) {
    if constexpr (Quantised<Format>) {
      typename Format::Block copy;
      std::memcpy(&copy, block, sizeof(copy));
      SetScales(scale, copy);
      std::memcpy(block, &copy, sizeof(copy));
    }
  });
}

}  // namespace motley
