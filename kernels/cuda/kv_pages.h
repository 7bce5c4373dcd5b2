// The order of keys and values in a page, and how kernels reach them.
//
// Both travel in pieces of eight values, and a head's last piece is padded with
// zeros. Keys lie [piece][token] and values [token][piece]: neighbouring
// threads take different tokens to find scores and different columns to sum
// values, so both read whole lines and neither sums across threads.
//
// A piece is 16 bytes of halves, or the 8 or 4 bytes of its codes in a
// CacheBlock. In the last case, byte i has codes i and i + 4. The blocks'
// scales follow all pieces, as [block][token] or [token][block].

#ifndef MOTLEY_KERNELS_CUDA_KV_PAGES_H_
#define MOTLEY_KERNELS_CUDA_KV_PAGES_H_

#include <cstddef>
#include <cstdint>

#include "base/units.h"
#include "kernels/cache_block.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/operands.h"

namespace motley::cuda {

inline constexpr int kPieceCols = 8;
inline constexpr int kBlockPieces = kCacheBlockValues / kPieceCols;
static_assert(kCacheBlockValues == kWarpSize);

constexpr int PiecesOf(const KvCache& cache) {
  return cache.types == CacheTypes{}
             ? DivideRoundingUp(cache.head_size, kPieceCols)
             : cache.padded_head_size() / kPieceCols;
}

constexpr int PieceBytesLog2(TensorType type) {
  if (type == TensorType::kF16) return 4;
  return type == TensorType::kQ8_0 ? 3 : 2;
}

// Hadamard() of a block of which each lane has one value.
__device__ __forceinline__ float WarpHadamard(float x) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const float partner = __shfl_xor_sync(kWholeWarp, x, distance);
    x = partner + ((Lane() & distance) == 0 ? x : -x);
  }
  return x;
}

// What queries need before they meet keys of `type`, and sums of such values
// afterwards. For a whole warp, with a lane for each column of a block.
__device__ __forceinline__ float TurnFor(TensorType type, float x) {
  return type == TensorType::kF16 ? x : WarpHadamard(x);
}

// A piece as it was loaded: its halves, or else its codes in x and y and its
// scale in z. It is decoded apart, so that a kernel need not wait for the load.
// Cleared, it is zeros of any type.
struct CachePiece {
  // Nothing is rounded.
  __device__ void Widen(TensorType type, float (&cols)[kPieceCols]) const {
    if (type == TensorType::kF16) {
      const uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
      for (int i = 0; i < kPieceCols / 2; ++i) {
        const float2 pair = WidenPair(pairs[i]);
        cols[2 * i] = pair.x;
        cols[2 * i + 1] = pair.y;
      }
      return;
    }
    // Converting is slow, so a code becomes the second byte of the float 2^15.
    const float scale = cuda::Widen(static_cast<Half>(bits.z));
    const float offset = scale * (-0x1p15F - ZeroCodeOf(type));
    const uint2 codes = Codes(type);
#pragma unroll
    for (int i = 0; i < kPieceCols; ++i) {
      const uint32_t biased = __byte_perm(i < 4 ? codes.x : codes.y, 0x47000000,
                                          0x7404 | i % 4 << 4);
      cols[i] = fmaf(__uint_as_float(biased), scale, offset);
    }
  }

  // Rounded to halves. Not on kSm52 or kSm61.
  __device__ uint4 Halves(TensorType type) const {
    if (type == TensorType::kF16) return bits;
    // Here a code becomes the low byte of the half 2^10.
    constexpr uint32_t kBoth = 0x10001;
    constexpr uint32_t kOnes = 0x3c00 * kBoth;
    const uint32_t offset = (0xe400 + ZeroCodeOf(type)) * kBoth;
    const auto pair = [&](uint32_t codes, uint32_t picks) {
      const uint32_t biased = __byte_perm(codes, 0x64, picks);
      return FmaPairs(FmaPairs(biased, kOnes, offset), bits.z * kBoth, 0);
    };
    const uint2 codes = Codes(type);
    return {pair(codes.x, 0x4140), pair(codes.x, 0x4342), pair(codes.y, 0x4140),
            pair(codes.y, 0x4342)};
  }

  // A byte each.
  __device__ uint2 Codes(TensorType type) const {
    if (type == TensorType::kQ8_0) return {bits.x, bits.y};
    return {bits.x & 0x0f0f0f0f, bits.x >> 4 & 0x0f0f0f0f};
  }

  uint4 bits;
};

__device__ __forceinline__ uint4 NarrowPiece(const float* cols) {
  return {NarrowPair(cols[0], cols[1]), NarrowPair(cols[2], cols[3]),
          NarrowPair(cols[4], cols[5]), NarrowPair(cols[6], cols[7])};
}

enum class Side : uint8_t { kKeys, kValues };

// One head's keys in one page, or its values. Tokens count from the start of
// the page.
template <Side kSide>
struct PagePart {
  // What lies beyond the head reads as zeros, and so do values beyond the
  // context. Keys there are whatever was left, so their scores must be hidden.
  __device__ CachePiece Load(TensorType type, int token, int piece) const {
    if (piece >= pieces || (kSide == Side::kValues && token >= tokens))
      return {};
    const std::byte* at = PieceAt(type, token, piece);
    if (type == TensorType::kF16) {
      return {__ldg(reinterpret_cast<const uint4*>(at))};
    }
    CachePiece loaded = {};
    if (type == TensorType::kQ8_0) {
      const uint2 codes = __ldg(reinterpret_cast<const uint2*>(at));
      loaded.bits.x = codes.x;
      loaded.bits.y = codes.y;
    } else {
      loaded.bits.x = __ldg(reinterpret_cast<const uint32_t*>(at));
    }
    loaded.bits.z = __ldg(ScaleAt(type, token, piece));
    return loaded;
  }

  __device__ std::byte* PieceAt(TensorType type, unsigned token,
                                unsigned piece) const {
    const unsigned place = kSide == Side::kKeys ? piece * kPageTokens + token
                                                : token * pieces + piece;
    return start + (place << PieceBytesLog2(type));
  }
  __device__ uint16_t* ScaleAt(TensorType type, unsigned token,
                               unsigned piece) const {
    const unsigned place = kSide == Side::kKeys
                               ? piece / kBlockPieces * kPageTokens + token
                               : (token * pieces + piece) / kBlockPieces;
    const unsigned scales = pieces * kPageTokens << PieceBytesLog2(type);
    return reinterpret_cast<uint16_t*>(start + (scales + 2 * place));
  }

  std::byte* start;
  int tokens;  // That belong to the context.
  int pieces;
};
using PageKeys = PagePart<Side::kKeys>;
using PageValues = PagePart<Side::kValues>;

// The first `length` tokens of one head of one sequence.
class KvContext {
 public:
  KvContext() = default;
  __device__ KvContext(const Batch& batch, const KvCache& cache, int slot,
                       int head, int length)
      : table_(batch.page_tables + int64_t{slot} * batch.pages_per_slot),
        keys_(cache.keys(/*page=*/0, head)),
        page_bytes_(cache.page_bytes()),
        key_bytes_(cache.part_bytes(cache.types.keys)),
        pieces_(PiecesOf(cache)),
        length_(length) {}

  // Of the page that starts with token `first`. Beyond the context it has no
  // tokens.
  template <Side kSide>
  __device__ PagePart<kSide> PartAt(int first) const {
    const uint32_t page =
        first < length_ ? __ldg(table_ + first / kPageTokens) : 0;
    return {keys_ + uint64_t{page} * page_bytes_ +
                (kSide == Side::kKeys ? 0 : key_bytes_),
            min(length_ - first, kPageTokens), pieces_};
  }
  __device__ PageKeys KeysAt(int first) const {
    return PartAt<Side::kKeys>(first);
  }
  __device__ PageValues ValuesAt(int first) const {
    return PartAt<Side::kValues>(first);
  }

 private:
  const int32_t* table_;
  std::byte* keys_;
  uint32_t page_bytes_;
  uint32_t key_bytes_;
  int pieces_;
  int length_;
};

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_KV_PAGES_H_
