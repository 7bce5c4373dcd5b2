// The order of keys and values in a page, and how kernels reach them.
//
// Both travel in pieces of eight halves, and a head's last piece is padded with
// zeros. Keys lie [piece][token] and values [token][piece]: neighbouring
// threads take different tokens to find scores and different columns to sum
// values, so both read whole lines and neither sums across threads.

#ifndef MOTLEY_KERNELS_CUDA_KV_PAGES_H_
#define MOTLEY_KERNELS_CUDA_KV_PAGES_H_

#include <cstdint>

#include "base/units.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/operands.h"

namespace motley::cuda {

inline constexpr int kPieceCols = 8;

constexpr int PiecesOf(const KvCache& cache) {
  return DivideRoundingUp(cache.head_size, kPieceCols);
}

__device__ __forceinline__ void WidenPiece(const uint4& piece,
                                           float (&cols)[kPieceCols]) {
  const uint32_t pairs[] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
  for (int i = 0; i < kPieceCols / 2; ++i) {
    const float2 pair = WidenPair(pairs[i]);
    cols[2 * i] = pair.x;
    cols[2 * i + 1] = pair.y;
  }
}

__device__ __forceinline__ uint4 NarrowPiece(const float* cols) {
  return {NarrowPair(cols[0], cols[1]), NarrowPair(cols[2], cols[3]),
          NarrowPair(cols[4], cols[5]), NarrowPair(cols[6], cols[7])};
}

// One head's part of one page. Tokens count from the start of the page.
struct KvPage {
  // What lies beyond the context or the head reads as zeros, whatever an
  // earlier sequence left there.
  __device__ uint4 LoadKey(int token, int piece) const {
    return Has(token, piece) ? __ldg(Key(token, piece)) : uint4{};
  }
  __device__ uint4 LoadValue(int token, int piece) const {
    return Has(token, piece) ? __ldg(Value(token, piece)) : uint4{};
  }

  __device__ bool Has(int token, int piece) const {
    return token < tokens && piece < pieces;
  }
  __device__ uint4* Key(int token, int piece) const {
    return keys + (piece * kPageTokens + token);
  }
  __device__ uint4* Value(int token, int piece) const {
    return keys + (values_offset + token * pieces + piece);
  }

  uint4* keys;
  int values_offset;
  int tokens;  // That belong to the context.
  int pieces;
};

// The first `length` tokens of one head of one sequence.
class KvContext {
 public:
  KvContext() = default;
  __device__ KvContext(const Batch& batch, const KvCache& cache, int slot,
                       int head, int length)
      : table_(batch.page_tables + int64_t{slot} * batch.pages_per_slot),
        keys_(reinterpret_cast<uint4*>(cache.keys(/*page=*/0, head))),
        page_stride_(cache.page_bytes() / sizeof(uint4)),
        values_offset_(cache.part_bytes(cache.types.keys) / sizeof(uint4)),
        pieces_(PiecesOf(cache)),
        length_(length) {}

  // The page that starts with token `first`. Beyond the context it is empty.
  __device__ KvPage PageAt(int first) const {
    const uint64_t page =
        first < length_ ? __ldg(table_ + first / kPageTokens) : 0U;
    return {keys_ + page * page_stride_, values_offset_,
            min(length_ - first, kPageTokens), pieces_};
  }

 private:
  const int32_t* table_;
  uint4* keys_;
  uint32_t page_stride_;
  int values_offset_;
  int pieces_;
  int length_;
};

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_KV_PAGES_H_
