// The inner loop of a quantised matrix-vector product, for each generation.
//
// A Dot says how activations are kept in shared memory, and how four codes are
// multiplied with them. Codes stay as they are stored, never negative: what a
// format subtracts from them is taken off once a group, times the sum of the
// group's activations.

#ifndef MOTLEY_KERNELS_CUDA_MATVEC_DOTS_H_
#define MOTLEY_KERNELS_CUDA_MATVEC_DOTS_H_

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/arch.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/packed.h"

namespace motley::cuda {

// The activations that one thread prepares.
struct Octet {
  float values[8];
};

__device__ __forceinline__ void StoreFloats(const Octet& octet, std::byte* to) {
  const float* x = octet.values;
  reinterpret_cast<float4*>(to)[0] = {x[0], x[1], x[2], x[3]};
  reinterpret_cast<float4*>(to)[1] = {x[4], x[5], x[6], x[7]};
}

// Each Dot has these members:
//
//   kValueBytes  the size of a stored activation
//   kLargest     what a group's largest activation is scaled to; 0 if it is not
//   kUnit        what a Sum of 1 stands for
//   Store()      rounds an octet and stores it; returns the sum of what it kept
//   Add()        adds the products of the `quad`th four of 16 activations

// A code in the third byte of a float is the tiny number code * 2^-133, which a
// card multiplies as fast as any other. Activations are scaled up to make up
// for some of it.
struct Fp32Dot {
  using Sum = float;
  static constexpr int kValueBytes = 4;
  static constexpr float kLargest = 0;
  static constexpr float kUnit = 0x1p85F;

  __device__ static float Store(Octet octet, std::byte* to) {
    const float* x = octet.values;
    const float sum =
        x[0] + x[1] + (x[2] + x[3]) + (x[4] + x[5] + (x[6] + x[7]));
#pragma unroll
    for (float& value : octet.values) value *= 0x1p48F;
    StoreFloats(octet, to);
    return sum;
  }

  __device__ static Sum Add(uint32_t codes, const uint4* run, int quad,
                            Sum sum) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sum = fmaf(__uint_as_float(__byte_perm(codes, 0, 0x4044 + (i << 8))),
                 __uint_as_float(WordOf(run[quad], i)), sum);
    }
    return sum;
  }

  __device__ static float Total(Sum sum) { return sum; }
};

// A code in the low bits of a half is the subnormal number code * 2^-24, so
// masking is all the conversion there is. Activations are scaled up to make up
// for it. No sum in fp16 has more than 16 terms, and none can overflow.
struct Half2Dot {
  using Sum = uint32_t;
  static constexpr int kValueBytes = 2;
  static constexpr float kLargest = 0x1p15F;
  static constexpr float kUnit = 0x1p24F;

  // Add() pairs bytes 0 and 2, and bytes 1 and 3.
  __device__ static float Store(const Octet& octet, std::byte* to) {
    const float* x = octet.values;
    const uint4 pairs = {NarrowPair(x[0], x[2]), NarrowPair(x[1], x[3]),
                         NarrowPair(x[4], x[6]), NarrowPair(x[5], x[7])};
    *reinterpret_cast<uint4*>(to) = pairs;
    return Total(pairs.x) + Total(pairs.y) + (Total(pairs.z) + Total(pairs.w));
  }

  __device__ static Sum Add(uint32_t codes, const uint4* run, int quad,
                            Sum sum) {
    const uint4& pairs = run[quad / 2];
    sum = FmaPairs(codes & 0x00ff00ff, WordOf(pairs, quad % 2 * 2), sum);
    return FmaPairs(__byte_perm(codes, 0, 0x4341),
                    WordOf(pairs, quad % 2 * 2 + 1), sum);
  }

  __device__ static float Total(Sum sum) {
    return WidenPair(sum).x + WidenPair(sum).y;
  }
};

// Codes must fit a signed byte.
struct Int8Dot {
  using Sum = int;
  static constexpr int kValueBytes = 1;
  static constexpr float kLargest = 127;
  static constexpr float kUnit = 1;

  __device__ static float Store(const Octet& octet, std::byte* to) {
    uint32_t words[2] = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      words[i / 4] |= (__float2int_rn(octet.values[i]) & 0xffU) << i % 4 * 8;
    }
    *reinterpret_cast<uint2*>(to) = {words[0], words[1]};
    return DotBytes(words[0], kEachByte, DotBytes(words[1], kEachByte, 0));
  }

  __device__ static Sum Add(uint32_t codes, const uint4* run, int quad,
                            Sum sum) {
    return DotBytes(codes, WordOf(run[0], quad), sum);
  }

  __device__ static float Total(Sum sum) { return sum; }
};

template <Arch kArch>
using DotFor = std::conditional_t<
    kArch == Arch::kSm52, Fp32Dot,
    std::conditional_t<kArch == Arch::kSm60, Half2Dot, Int8Dot>>;

// What follows a quantised tile's activations, for each of its groups.
struct alignas(8) StagedGroup {
  float scale;  // Turns a Sum into a true value.
  float sum;    // Of the true values.
};

// Adds one row's tile times each token's staged tile to that token's sum. The
// tokens' tiles lie `token_bytes` apart. So many runs are unrolled.
template <typename Dot, Quantised Format, int kUnrolled, typename Source,
          int kTokens>
__device__ __forceinline__ void AddRuns(const Source& tile,
                                        const std::byte* staged,
                                        int token_bytes,
                                        float (&sums)[kTokens]) {
  constexpr int kCols = CardTile<Format>::kCols;
  constexpr int kRunGroups = kRunWeights / Format::kGroup;
  constexpr int kShift =
      std::is_same_v<Dot, Int8Dot> && Format::kBits == 8 ? 128 : 0;
  constexpr float kZero = Format::kZero - kShift;
  const TileScales<Format, Source> scales(tile);

  float scaled[kTokens] = {};
  float mins[kTokens] = {};
#pragma unroll kUnrolled
  for (int run = 0; run < kCols / kRunWeights; ++run) {
    const auto run_codes = CodesOf<Format>(tile, run);
    typename Dot::Sum dots[kTokens] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      uint32_t codes[4];
#pragma unroll
      for (int q = 0; q < 4; ++q) {
        codes[q] = run_codes(4 * half + q) ^ kShift * kEachByte;
      }
#pragma unroll
      for (int t = 0; t < kTokens; ++t) {
        const auto* from =
            reinterpret_cast<const uint4*>(staged + t * token_bytes);
        uint4 x[Dot::kValueBytes];
#pragma unroll
        for (int i = 0; i < Dot::kValueBytes; ++i) {
          x[i] = from[(2 * run + half) * Dot::kValueBytes + i];
        }
#pragma unroll
        for (int q = 0; q < 4; ++q) dots[t] = Dot::Add(codes[q], x, q, dots[t]);
      }
      if (half == 0 && kRunGroups == 1) continue;

      const int g = run * kRunGroups + half % kRunGroups;
      const float group_scale = scales.GroupScale(g);
      const float group_min = scales.GroupMin(g);
#pragma unroll
      for (int t = 0; t < kTokens; ++t) {
        const StagedGroup group = reinterpret_cast<const StagedGroup*>(
            staged + t * token_bytes + kCols * Dot::kValueBytes)[g];
        float dot = Dot::Total(dots[t]) * group.scale;
        dots[t] = {};
        if constexpr (kZero != 0) dot = fmaf(-kZero, group.sum, dot);
        scaled[t] = fmaf(group_scale, dot, scaled[t]);
        if constexpr (Format::kHasMins) {
          mins[t] = fmaf(group_min, group.sum, mins[t]);
        }
      }
    }
  }
#pragma unroll
  for (int t = 0; t < kTokens; ++t) {
    sums[t] = fmaf(scales.scale(), scaled[t], sums[t]);
    if constexpr (Format::kHasMins) {
      sums[t] = fmaf(-scales.min_scale(), mins[t], sums[t]);
    }
  }
}

// Unrolling a whole tile hides the wait for memory best, but for all types it
// would take minutes to compile. It is done for the usual ones, and for one
// token with any long block. Both ways give the same bits.
template <typename Format, int kTokens>
inline constexpr bool kWholeTile =
    (kTokens == 1 && Format::kWeights > kRunWeights) ||
    std::is_same_v<Format, Q2_K> || std::is_same_v<Format, Q3_K> ||
    std::is_same_v<Format, Q4_0> || std::is_same_v<Format, Q4_K> ||
    std::is_same_v<Format, Q5_K> || std::is_same_v<Format, Q6_K>;

// Half a tile of Q8_0 is as many bytes as other tiles, and all would be too
// many for the registers.
template <typename Format, int kTokens>
inline constexpr int kUnrolledRuns = std::is_same_v<Format, Q8_0>  ? 4
                                     : kWholeTile<Format, kTokens> ? 8
                                                                   : 1;

template <typename Dot, Quantised Format, int kTokens>
__device__ __forceinline__ void AddTile(const TileAddress<Format>& address,
                                        const std::byte* staged,
                                        int token_bytes,
                                        float (&sums)[kTokens]) {
  constexpr int kUnrolled = kUnrolledRuns<Format, kTokens>;
  if constexpr (kWholeTile<Format, kTokens>) {
    AddRuns<Dot, Format, kUnrolled>(LoadedTile<Format>(address), staged,
                                    token_bytes, sums);
  } else {
    if constexpr (kUnrolled == 1) address.Announce(1);
    AddRuns<Dot, Format, kUnrolled>(address, staged, token_bytes, sums);
  }
}

// Floats are multiplied in fp32 on every card.
template <typename Dot, typename Format, int kTokens>
__device__ __forceinline__ void AddTile(const TileAddress<Format>& address,
                                        const std::byte* staged,
                                        int token_bytes,
                                        float (&sums)[kTokens]) {
  using Tile = CardTile<Format>;
  uint4 pieces[Tile::kPieces];
#pragma unroll
  for (int p = 0; p < Tile::kPieces; ++p) pieces[p] = address[p];
#pragma unroll
  for (int quad = 0; quad < Tile::kCols / 4; ++quad) {
    const float4 w = FloatsOf<Format>(pieces, quad);
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      const float4 x =
          reinterpret_cast<const float4*>(staged + t * token_bytes)[quad];
      sums[t] = fmaf(w.y, x.y, fmaf(w.x, x.x, sums[t]));
      sums[t] = fmaf(w.w, x.w, fmaf(w.z, x.z, sums[t]));
    }
  }
}

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_MATVEC_DOTS_H_
