// Unpacks a line of one row's weights into what an inner loop multiplies. This
// is the only part of the tiled product that depends on the format.

#ifndef MOTLEY_KERNELS_CUDA_GEMM_LINES_H_
#define MOTLEY_KERNELS_CUDA_GEMM_LINES_H_

#include <cstdint>

#include "kernels/cuda/half_range.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/packed.h"
#include "kernels/quant/formats.h"

namespace motley::cuda {

// Line `part` of a tile, in registers.
template <typename Format, int kCols>
struct PackedLine {
  static constexpr int kPieces =
      kCols * sizeof(typename Format::Block) / kPieceBytes;

  __device__ PackedLine(const TileAddress<Format>& tile, int part) {
    const uint4* first = tile.pieces + part * kPieces * kPanelRows;
#pragma unroll
    for (int i = 0; i < kPieces; ++i) pieces[i] = __ldg(first + i * kPanelRows);
  }

  // Asks for what the constructor will read.
  __device__ static void Announce(const TileAddress<Format>& tile, int part) {
    const uint4* first = tile.pieces + part * kPieces * kPanelRows;
#pragma unroll
    for (int i = 0; i < kPieces; ++i) Prefetch(first + i * kPanelRows);
  }

  __device__ float4 Floats(int quad) const {
    return FloatsOf<Format>(pieces, quad);
  }

  uint4 pieces[kPieces];
};

template <Quantised Format, int kCols>
struct PackedLine<Format, kCols> {
  static constexpr int kGroups = kCols / Format::kGroup;
  static constexpr int kRuns = kCols / kRunWeights;

  __device__ __forceinline__ PackedLine(const TileAddress<Format>& tile,
                                        unsigned part) {
    const TileScales<Format, TileAddress<Format>> all(tile);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const auto run_codes = CodesOf<Format>(tile, part * kRuns + run);
#pragma unroll
      for (int quad = 0; quad < 8; ++quad) {
        codes[8 * run + quad] = run_codes(quad);
      }
    }
    halves = all.halves();
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      group_scales[g] = all.GroupScale(part * kGroups + g);
      group_mins[g] = all.GroupMin(part * kGroups + g);
      scales[g] = all.scale() * group_scales[g];
      offsets[g] = -all.min_scale() * group_mins[g];
    }
  }

  // Each line has its part of the tile's first words. The others are asked for
  // with the first line.
  __device__ static void Announce(const TileAddress<Format>& tile,
                                  unsigned part) {
    constexpr int kWords =
        kRuns * (Format::kRuns == 1 ? Format::kWords : Format::kRunWords);
#pragma unroll
    for (int i = 0; i < kWords; i += 4) {
      Prefetch(tile.pieces + ((part + 1) * kWords - 1 - i) / 4 * kPanelRows);
    }
    if (part == 0) tile.Announce(CardTile<Format>::kCols / kCols * kWords / 4);
  }

  __device__ static constexpr int GroupOf(int quad) {
    return 4 * quad / Format::kGroup;
  }
  __device__ float4 Floats(int quad) const {
    const auto weight = [&](int i) {
      return fmaf(scales[GroupOf(quad)],
                  CodeAsFloat(codes[quad], i, Format::kZero),
                  offsets[GroupOf(quad)]);
    };
    return {weight(0), weight(1), weight(2), weight(3)};
  }

  // No weight is larger.
  __device__ float Bound() const {
    float bound = 0;
#pragma unroll
    for (int g = 0; g < kGroups; ++g) {
      bound = fmaxf(
          bound, fmaf(fabsf(scales[g]), 1 << Format::kBits, fabsf(offsets[g])));
    }
    return bound;
  }

  uint32_t codes[kCols / 4];
  // A weight is scales[g] * (code - Format::kZero) + offsets[g].
  float scales[kGroups];
  float offsets[kGroups];
  // What those are made of. See TileScales.
  uint32_t halves;
  float group_scales[kGroups];
  float group_mins[kGroups];
};

// In registers too. How many of the words are used depends on the loop.
struct Line {
  uint32_t words[36] = {};
};

// 32 floats.
template <typename Format>
__device__ __forceinline__ void UnpackFloats(const PackedLine<Format, 32>& in,
                                             Line& out) {
#pragma unroll
  for (int quad = 0; quad < 8; ++quad) {
    const float4 weights = in.Floats(quad);
    out.words[4 * quad] = __float_as_uint(weights.x);
    out.words[4 * quad + 1] = __float_as_uint(weights.y);
    out.words[4 * quad + 2] = __float_as_uint(weights.z);
    out.words[4 * quad + 3] = __float_as_uint(weights.w);
  }
}

// 64 halves: the weights times `factor`.
template <Quantised Format>
__device__ __forceinline__ void UnpackHalves(const PackedLine<Format, 64>& in,
                                             Line& out, float factor = 1) {
  // A code as the low byte of the half 0x6400 makes 1024 + code.
  constexpr uint32_t kEachHalf = 0x10001;
  constexpr uint32_t kOnes = 0x3c00 * kEachHalf;
  constexpr uint32_t kMinusZero = (0xe400 + Format::kZero) * kEachHalf;
#pragma unroll
  for (int quad = 0; quad < 16; ++quad) {
    const int g = in.GroupOf(quad);
    const float scale = in.scales[g] * factor;
    const float offset = Format::kHasMins ? in.offsets[g] * factor : 0;
    const uint32_t scales = NarrowPair(scale, scale);
    const uint32_t offsets = NarrowPair(offset, offset);
    const uint32_t codes = in.codes[quad];
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      const uint32_t biased = __byte_perm(codes, 0x64, 0x4140 + pair * 0x202);
      out.words[2 * quad + pair] =
          FmaPairs(FmaPairs(biased, kOnes, kMinusZero), scales, offsets);
    }
  }
}

__device__ __forceinline__ void UnpackHalves(const PackedLine<F16, 64>& in,
                                             Line& out) {
#pragma unroll
  for (int i = 0; i < 32; ++i) out.words[i] = WordOf(in.pieces[i / 4], i % 4);
}

// 64 halves of at most 8, then their scale as a float. Their products with
// InputForm::kSmallHalves cannot overflow a sum in fp16.
template <typename Format>
__device__ __forceinline__ void UnpackScaledHalves(
    const PackedLine<Format, 64>& in, Line& out) {
  const auto factor_for = [&](uint32_t magnitude) {
    const int excess = ExcessExponent(magnitude, 2, 2);
    out.words[32] = __float_as_uint(PowerOfTwo(excess));
    return PowerOfTwo(-excess);
  };
  if constexpr (Quantised<Format>) {
    UnpackHalves(in, out, factor_for(MagnitudeBits(in.Bound())));
  } else {
    uint32_t largest = 0;
#pragma unroll
    for (int quad = 0; quad < 16; ++quad) {
      largest = max(largest, MagnitudeBits(in.Floats(quad)));
    }
    const float factor = factor_for(largest);
#pragma unroll
    for (int quad = 0; quad < 16; ++quad) {
      const uint2 pairs = NarrowQuad(in.Floats(quad), factor);
      out.words[2 * quad] = pairs.x;
      out.words[2 * quad + 1] = pairs.y;
    }
  }
}

// 64 signed bytes, then two floats for each 32 of them: a scale and an offset,
// or the scales of two groups of 16.
template <Quantised Format>
__device__ __forceinline__ void UnpackBytes(const PackedLine<Format, 64>& in,
                                            Line& out) {
  static_assert(Format::kGroup == 32 || !Format::kHasMins);
#pragma unroll
  for (int quad = 0; quad < 16; ++quad) {
    out.words[quad] = in.codes[quad];
    if constexpr (Format::kZero != 0) {
      // Subtracts kZero from each byte, with no borrow from the next.
      out.words[quad] += (128 - Format::kZero) * kEachByte;
      out.words[quad] ^= 128 * kEachByte;
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int g = in.GroupOf(4 * i);
    const bool offset = Format::kGroup == 32 && i % 2 == 1;
    out.words[16 + i] = __float_as_uint(offset ? in.offsets[g] : in.scales[g]);
  }
}

// Two groups with minimums need more numbers than that. So the bytes are codes
// times their group scales, and the two words are the block's halves and the
// groups' minimums as bfloat16.
__device__ __forceinline__ void UnpackBytes(const PackedLine<Q2_K, 64>& in,
                                            Line& out) {
#pragma unroll
  for (int quad = 0; quad < 16; ++quad) {
    out.words[quad] =
        in.codes[quad] * static_cast<uint32_t>(in.group_scales[quad / 4]);
  }
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    out.words[16 + i] = in.halves;
    out.words[17 + i] = __float_as_uint(in.group_mins[i]) >> 16 |
                        __float_as_uint(in.group_mins[i + 1]);
  }
}

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_GEMM_LINES_H_
