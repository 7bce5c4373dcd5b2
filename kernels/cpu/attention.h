#ifndef MOTLEY_KERNELS_CPU_ATTENTION_H_
#define MOTLEY_KERNELS_CPU_ATTENTION_H_

#include <vector>

#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/operands.h"

namespace motley::cpu {

// Tiled attention over the paged cache.
//
// A page's keys are stored as an F16 matrix of tokens by dimensions, and its
// values as the transpose, both in panels. So both of attention's products run
// on the ordinary float kernel. Quantised ones (cache_strip.h) are expanded to
// F32 panels as they are reached, a few that fit the first-level cache at a
// time.
//
// The context is cut into segments at fixed places. Each has a softmax of its
// own, and these are merged in order. One thread may run through all segments
// or each may go to another thread: the result is the same. Memory does not
// grow with the context.
class Attention {
 public:
  // Both must outlive this object.
  Attention(const KernelSet& kernels, ThreadPool& pool);
  ~Attention();

  void Store(const Batch& batch, ConstMatrix keys, ConstMatrix values,
             const KvCache& cache);
  void Attend(const Batch& batch, ConstMatrix queries, const KvCache& cache,
              Matrix out);

 private:
  struct QueryTile;
  struct Partial;

  void CutIntoTiles(const Batch& batch, ConstMatrix queries,
                    const KvCache& cache, Matrix out);
  void AttendByTile(const KvCache& cache);
  void AttendBySegment(const KvCache& cache);
  void Compute(const QueryTile& tile, const KvCache& cache, int segment,
               Partial& partial) const;
  void MultiplyKeys(const KvCache& cache, const std::byte* keys,
                    Tile product) const;
  void MultiplyValues(const KvCache& cache, const std::byte* values,
                      Tile product) const;
  void Merge(const Partial& partial, int segment, const KvCache& cache,
             QueryTile& tile) const;

  const KernelSet& kernels_;
  ThreadPool& pool_;
  std::vector<QueryTile> tiles_;
  std::vector<Partial> partials_;
};

}  // namespace motley::cpu

#endif  // MOTLEY_KERNELS_CPU_ATTENTION_H_
