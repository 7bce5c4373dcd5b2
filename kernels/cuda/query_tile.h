// How the kernels for prompts share out a step.
//
// A sequence's queries for one head of the cache are taken row by row, and cut
// into tiles. So a tile is full whatever the size of a group, and spans as few
// rows as it can. A block takes one part of one tile's context.

#ifndef MOTLEY_KERNELS_CUDA_QUERY_TILE_H_
#define MOTLEY_KERNELS_CUDA_QUERY_TILE_H_

#include <algorithm>

#include "base/units.h"
#include "kernels/cuda/attention_job.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/kv_pages.h"

namespace motley::cuda {

inline constexpr int kTileQueries = 64;
// Parts start at multiples of so many tokens.
inline constexpr int kPartGrain = 256;

// Only the card knows each sequence's rows, so some blocks may find no tile.
inline dim3 TileBlocks(const Device& device, const AttentionJob& job) {
  const int tiles = DivideRoundingUp(job.rows * job.group, kTileQueries) +
                    job.batch.sequence_count - 1;
  const int blocks = tiles * job.cache.heads;
  // Several blocks for each multiprocessor, so that few wait for the last one.
  const int parts = std::min({8 * device.multiprocessors / blocks,
                              job.record_rows / job.rows, kMaxParts});
  return dim3(blocks, blocks <= kCounters ? std::max(parts, 1) : 1);
}

// Calls `visit.operator()<width>()` with the least width that holds a head.
template <typename Visitor>
void WithHeadWidth(const KvCache& cache, Visitor visit) {
  if (cache.head_size <= 64) return visit.template operator()<64>();
  if (cache.head_size <= 128) return visit.template operator()<128>();
  visit.template operator()<kMaxTiledHeadSize>();
}

// This block's queries, which its functions count from 0.
class QueryTile {
 public:
  __device__ explicit QueryTile(const AttentionJob& job)
      : job_(job), kv_head_(blockIdx.x % job.cache.heads) {
    int tile = blockIdx.x / job.cache.heads;
    for (int s = 0; s < job.batch.sequence_count; ++s) {
      sequence_ = job.batch.sequences[s];
      if (sequence_.rows.size() <= kDecodeRows) continue;
      const int queries = sequence_.rows.size() * job.group;
      const int tiles = DivideRoundingUp(queries, kTileQueries);
      if (tile < tiles) {
        // Late rows have the most to do, so they start first.
        first_ = (tiles - 1 - tile) * kTileQueries;
        size_ = min(kTileQueries, queries - first_);
        return;
      }
      tile -= tiles;
    }
  }

  // If this is 0, nothing else may be called.
  __device__ int size() const { return size_; }

  __device__ Part FindPart() const {
    return CutContext(Seen(size_ - 1), kPartGrain, gridDim.y, blockIdx.y);
  }
  __device__ KvContext ContextOf(const Part& part) const {
    return {job_.batch, job_.cache, sequence_.slot, kv_head_, part.tokens.end};
  }

  // Its row of job.queries. The last query stands in for those beyond size().
  __device__ int Query(int q) const {
    const int n = first_ + min(q, size_ - 1);
    return (sequence_.rows.begin + n / job_.group) * job_.heads +
           kv_head_ * job_.group + n % job_.group;
  }

  // How many tokens it attends to.
  __device__ int Seen(int q) const {
    return job_.SeenFrom(sequence_.first_index + (first_ + q) / job_.group);
  }

  __device__ Outlet OutletOf(const Part& part, int q) const {
    const int query = Query(q);
    return Outlet(job_, part, query, query * gridDim.y);
  }

  // For the whole block, once it has put all of its sums.
  __device__ void MergeIfLast(const Part& part) const {
    if (part.count == 1) return;
    if (!LastToArrive(job_.counters + blockIdx.x, part.count)) return;
    for (int q = Warp(); q < size_; q += blockDim.x / kWarpSize) {
      OutletOf(part, q).Merge();
    }
  }

 private:
  const AttentionJob& job_;
  int kv_head_;
  SequenceRows sequence_;
  int first_ = 0;
  int size_ = 0;
};

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_QUERY_TILE_H_
