// The inner loops of the tiled product, one for each kind of arithmetic.
//
// A warp multiplies a line of each of 32 rows of weights by a line of each of
// up to kSlices * kSliceTokens inputs, here called tokens. Both are in shared
// memory, kStride pieces from one line to the next. That number is odd, so the
// same piece of eight lines covers every bank once. A loop has:
//
//   kCompiled             whether this target needs it
//   kForm                 of its inputs
//   kTakes<Format>        whether it can multiply such weights
//   Unpack()              makes kWeightPieces of a Line
//   Multiply<slices>()    adds to the sums of the first slices of tokens
//   Store(slice, to)      writes a slice's sums as [tokens, kSumStride]

#ifndef MOTLEY_KERNELS_CUDA_GEMM_LOOPS_H_
#define MOTLEY_KERNELS_CUDA_GEMM_LOOPS_H_

#include <cstdint>

#include "kernels/cuda/arch.h"
#include "kernels/cuda/gemm_inputs.h"
#include "kernels/cuda/gemm_lines.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/packed.h"
#include "kernels/quant/formats.h"

namespace motley::cuda {

// An expert seldom fills its last tile, so empty slices are not multiplied.
inline constexpr int kSlices = 4;
inline constexpr int kSumStride = kWarpSize + 8;

// What the loops without tensor cores share: a thread sums 4 rows by 2 tokens
// of each slice.
template <int kLineStride>
class RegisterTile {
 public:
  static constexpr int kStride = kLineStride;
  static constexpr int kSliceTokens = 8;

  __device__ void Store(int slice, float* to) const {
#pragma unroll
    for (int t = 0; t < 2; ++t) {
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        to[Token(t) * kSumStride + Row(r)] = sums_[2 * slice + t][r];
      }
    }
  }

 protected:
  static constexpr int kRows = 4;

  // Lanes that differ in bit 0 read the same weights, and those that differ in
  // bit 1 the same inputs, which lets half a warp share one 16-byte read.
  __device__ static int Row(int r) { return 8 * r + Lane() / 2 % 8; }
  __device__ static int Token(int t) {
    return 4 * t + Lane() / 16 * 2 + Lane() % 2;
  }

  // sums[t][r] = add(weight, input, sums[t][r]) for each word of one piece.
  template <int kTokens, typename Sum, typename Add>
  __device__ static void MultiplyPiece(const uint4* weights,
                                       const uint4* inputs, Sum (*sums)[kRows],
                                       Add add) {
    uint4 w[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) w[r] = weights[Row(r) * kStride];
#pragma unroll
    for (int t = 0; t < kTokens; ++t) {
      const uint4 x = inputs[Token(t) * kStride];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
#pragma unroll
        for (int r = 0; r < kRows; ++r) {
          sums[t][r] = add(WordOf(w[r], i), WordOf(x, i), sums[t][r]);
        }
      }
    }
  }

  float sums_[2 * kSlices][kRows] = {};
};

class FloatLoop : public RegisterTile<9> {
 public:
  static constexpr bool kCompiled = true;
  static constexpr InputForm kForm = InputForm::kFloats;
  static constexpr int kWeightPieces = 8;
  // Newer cards have a faster loop for quantised weights.
  template <typename Format>
  static constexpr bool kTakes = !Quantised<Format> || IsTarget(Arch::kSm52);

  __device__ static void Unpack(const auto& in, Line& out) {
    UnpackFloats(in, out);
  }

  template <int kUsedSlices>
  __device__ void Multiply(const uint4* weights, const uint4* inputs) {
    // Unrolled whole, it would not fit in the instruction cache of old cards.
#pragma unroll 4
    for (int piece = 0; piece < 8; ++piece) {
      MultiplyPiece<2 * kUsedSlices>(weights + piece, inputs + piece, sums_,
                                     [](uint32_t w, uint32_t x, float sum) {
                                       return fmaf(__uint_as_float(w),
                                                   __uint_as_float(x), sum);
                                     });
    }
  }
};

// Sums 32 terms in each half of a pair, then folds the pair into fp32.
class PairLoop : public RegisterTile<9> {
 public:
  static constexpr bool kCompiled = IsTarget(Arch::kSm60);
  static constexpr InputForm kForm = InputForm::kSmallHalves;
  static constexpr int kWeightPieces = 9;
  template <typename Format>
  static constexpr bool kTakes = Format::kType != TensorType::kF32;

  __device__ static void Unpack(const auto& in, Line& out) {
    UnpackScaledHalves(in, out);
  }

  template <int kUsedSlices>
  __device__ void Multiply(const uint4* weights, const uint4* inputs) {
    constexpr int kTokens = 2 * kUsedSlices;
    uint32_t pairs[kTokens][kRows] = {};
#pragma unroll 4
    for (int piece = 0; piece < 8; ++piece) {
      MultiplyPiece<kTokens>(weights + piece, inputs + piece, pairs,
                             [](uint32_t w, uint32_t x, uint32_t sum) {
                               return FmaPairs(w, x, sum);
                             });
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const float scale = __uint_as_float(weights[Row(r) * kStride + 8].x);
#pragma unroll
      for (int t = 0; t < kTokens; ++t) {
        sums_[t][r] = fmaf(scale, SumOfPair(pairs[t][r]), sums_[t][r]);
      }
    }
  }
};

// Sums each group of kGroup weights exactly, by dp4a, and scales it in fp32.
// kPairedMins is for groups of 16 that have minimums.
template <int kGroup, bool kPairedMins>
class ByteLoop : public RegisterTile<5> {
 public:
  static constexpr bool kCompiled = IsTarget(Arch::kSm61);
  static constexpr InputForm kForm = InputForm::kBytes;
  static constexpr int kWeightPieces = 5;
  template <typename Format>
  static constexpr bool kTakes = requires {
    requires Format::kGroup == kGroup &&
                     (kGroup == 16 && Format::kHasMins) == kPairedMins;
  };

  __device__ static void Unpack(const auto& in, Line& out) {
    UnpackBytes(in, out);
  }

  template <int kUsedSlices>
  __device__ void Multiply(const uint4* weights, const uint4* inputs) {
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      Block w[kRows];
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        w[r] = Load(weights + Row(r) * kStride, half);
      }
#pragma unroll
      for (int t = 0; t < 2 * kUsedSlices; ++t) {
        const Block x = Load(inputs + Token(t) * kStride, half);
#pragma unroll
        for (int r = 0; r < kRows; ++r) sums_[t][r] = Add(w[r], x, sums_[t][r]);
      }
    }
  }

 private:
  // Half a line.
  struct Block {
    uint4 low, high;
    float scale;
    float extra;  // See UnpackBytes() and InputForm::kBytes.
  };

  __device__ static Block Load(const uint4* line, int half) {
    const uint2 floats = reinterpret_cast<const uint2*>(line + 4)[half];
    return {line[2 * half], line[2 * half + 1], __uint_as_float(floats.x),
            __uint_as_float(floats.y)};
  }

  __device__ static int Dot(const uint4& a, const uint4& b, int sum) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sum = DotBytes(WordOf(a, i), WordOf(b, i), sum);
    return sum;
  }

  // A whole number added to the bits of kBias is added to its value, which
  // saves a slow conversion. A scale has so few digits that its product with
  // kBias is exact, so one fma takes the bias off and scales the rest.
  __device__ static float Add(const Block& w, const Block& x, float sum) {
    constexpr float kBias = 0x1.8p23F;
    constexpr int kBiasBits = 0x4b400000;
    [[maybe_unused]] const auto scaled = [&](int biased) {
      return fmaf(__int_as_float(biased), w.scale, -kBias * w.scale);
    };
    const int low = Dot(w.low, x.low, kBiasBits);
    if constexpr (kPairedMins) {
      constexpr uint4 kOnes = {kEachByte, kEachByte, kEachByte, kEachByte};
      const auto value = [](int biased) {
        return __int_as_float(biased) - kBias;
      };
      const float2 scales = WidenPair(__float_as_uint(w.scale));
      const uint32_t mins = __float_as_uint(w.extra);
      const float offset =
          fmaf(__uint_as_float(mins << 16), value(Dot(kOnes, x.low, kBiasBits)),
               __uint_as_float(mins & 0xffff0000) *
                   value(Dot(kOnes, x.high, kBiasBits)));
      return fmaf(
          fmaf(-scales.y, offset, scales.x * value(Dot(w.high, x.high, low))),
          x.scale, sum);
    } else if constexpr (kGroup == 32) {
      return fmaf(scaled(Dot(w.high, x.high, low)), x.scale,
                  fmaf(w.extra, x.extra, sum));
    } else {
      const float high = __int_as_float(Dot(w.high, x.high, kBiasBits)) - kBias;
      return fmaf(fmaf(high, w.extra, scaled(low)), x.scale, sum);
    }
  }
};

// Halves on tensor cores, with sums in fp32.
class TensorLoop {
 public:
  static constexpr bool kCompiled = IsTarget(Arch::kSm70);
  static constexpr InputForm kForm = InputForm::kHalves;
  static constexpr int kWeightPieces = 8;
  static constexpr int kStride = 9;
  static constexpr int kSliceTokens = 16;
  // BF16 has a range that only a scale for the whole row could bring in.
  template <typename Format>
  static constexpr bool kTakes =
      Quantised<Format> || Format::kType == TensorType::kF16;

  __device__ static void Unpack(const auto& in, Line& out) {
    UnpackHalves(in, out);
  }

  template <int kUsedSlices>
  __device__ void Multiply(const uint4* weights, const uint4* inputs) {
    constexpr int kHalfStride = kStride * kPieceBytes / sizeof(Half);
#pragma unroll
    for (int piece = 0; piece < 8; piece += 2) {
      const TensorColumns w[2] = {
          {weights + piece, kHalfStride},
          {weights + piece + 16 * kStride, kHalfStride}};
#pragma unroll
      for (int slice = 0; slice < kUsedSlices; ++slice) {
        const TensorRows x = {inputs + piece + 16 * slice * kStride,
                              kHalfStride};
        sums_[slice][0].AddProduct(x, w[0]);
        sums_[slice][1].AddProduct(x, w[1]);
      }
    }
  }

  __device__ void Store(int slice, float* to) const {
    sums_[slice][0].Store(to, kSumStride);
    sums_[slice][1].Store(to + 16, kSumStride);
  }

 private:
  TensorSums sums_[kSlices][2];
};

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_GEMM_LOOPS_H_
