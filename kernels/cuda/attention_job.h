// What the kernels behind Attend() have in common.
//
// A query is one head of one row. Each kernel walks the context in tiles and
// keeps, for each query, a Softmax and the sum of the values by its weights.
// Where there are too few queries to fill the card, the context is cut into
// parts. Each part's block leaves a record of its sums, and the last one to
// finish merges the records in the order of the parts.

#ifndef MOTLEY_KERNELS_CUDA_ATTENTION_JOB_H_
#define MOTLEY_KERNELS_CUDA_ATTENTION_JOB_H_

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "base/range.h"
#include "base/units.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/kv_pages.h"
#include "kernels/operands.h"

namespace motley::cuda {

inline constexpr int kMaxParts = 2 * kWarpSize;

struct AttentionJob {
  // A record is a Softmax and then the sums, each in whole float4s.
  constexpr int record_floats() const {
    return 4 + RoundUp(cache.head_size, 4);
  }
  // How many tokens the row with that index in its sequence attends to.
  constexpr int SeenFrom(int index) const {
    return batch.visible_tokens > 0 ? batch.visible_tokens : index + 1;
  }

  Batch batch;
  KvCache cache;
  int rows = 0;
  int heads = 0;    // Of queries.
  int group = 0;    // Queries of a row that share a head of the cache.
  float scale = 0;  // Turns a dot product into a score, which is a log2.

  ConstMatrix queries;          // One a row.
  const float* gate = nullptr;  // Shaped as `queries`, or null.
  float* out = nullptr;         // Shaped as `queries`.

  float* records = nullptr;
  int record_rows = 0;  // There are so many records for each head.
  uint32_t* counters = nullptr;
  uint32_t* progress = nullptr;  // Null in a step that is sure to be short.
};

// Takes the sequences of up to `most_rows` rows, and each row by itself.
void AttendByRows(Device& device, const AttentionJob& job, int most_rows);

// Both take the sequences of more than kDecodeRows rows, and heads of up to
// kMaxTiledHeadSize. The first is for cards before kSm70.
inline constexpr int kMaxTiledHeadSize = 256;
void AttendByTiles(Device& device, const AttentionJob& job);
void AttendByTensorCores(Device& device, const AttentionJob& job);

// A softmax over the scores seen so far.
struct alignas(8) Softmax {
  // Makes room for scores of up to `score`. Returns the factor by which all
  // earlier weights shrink, and so must what was summed by them.
  __device__ float Raise(float score) {
    const float before = peak;
    peak = fmaxf(peak, score);
    const float factor = Weight(before);
    total *= factor;
    return factor;
  }
  __device__ float Weight(float score) const { return exp2f(score - peak); }

  // Finite, so that a hidden token weighs 0 even before any other was seen.
  float peak = -FLT_MAX;
  float total = 0;  // Of the weights.
};
inline constexpr float kHiddenScore = -INFINITY;

// One block's share of a context.
struct Part {
  constexpr bool exists() const { return index < count; }

  int index = 0;
  int count = 0;
  Range tokens;
};

// Cuts `length` tokens into at most `most` parts, at multiples of `grain`.
__device__ inline Part CutContext(int length, int grain, int most, int index) {
  const int grains = DivideRoundingUp(length, grain);
  const int count = min(most, grains);
  return {index,
          count,
          {grains * index / count * grain,
           min(length, grains * (index + 1) / count * grain)}};
}

// Takes one part's sums for one query: to the output if that is the only part,
// else to a record.
class Outlet {
 public:
  // The query's parts have the records from `first_record` on.
  __device__ Outlet(const AttentionJob& job, const Part& part, int query,
                    int first_record)
      : job_(job), part_(part), query_(query), first_record_(first_record) {}

  // A warp puts the columns of one block at a time, with the softmax of the
  // whole part. Only of f16 values may the last block be cut short.
  __device__ void Put(int col, float sum, const Softmax& softmax) const {
    sum = TurnFor(job_.cache.types.values, sum);
    if (col >= job_.cache.head_size) return;
    if (part_.count == 1) return Finish(col, __fdividef(sum, softmax.total));
    float* record = Record(part_.index);
    if (col == 0) *reinterpret_cast<Softmax*>(record) = softmax;
    record[4 + col] = sum;
  }

  // For one whole warp of the last block to arrive.
  __device__ void Merge() const {
    const Softmax low = LoadSoftmax(Lane());
    const Softmax high = LoadSoftmax(Lane() + kWarpSize);
    const Softmax whole = {WarpMax(fmaxf(low.peak, high.peak))};
    const float low_weight = whole.Weight(low.peak);
    const float high_weight = whole.Weight(high.peak);
    const float scale = __fdividef(
        1, WarpSum(low_weight * low.total + high_weight * high.total));

    const int size = job_.cache.head_size;
    for (int first = 0; first < size; first += 4 * kWarpSize) {
      const int col = first + 4 * Lane();
      // Lanes beyond the head stay for the shuffles, and read its first sums.
      const float* sums = Record(0) + 4 + (col < size ? col : 0);
      float merged[4] = {};
#pragma unroll 8
      for (int p = 0; p < part_.count; ++p, sums += job_.record_floats()) {
        const float4 sum = LoadFresh(reinterpret_cast<const float4*>(sums));
        const float weight =
            __shfl_sync(kWholeWarp, p < kWarpSize ? low_weight : high_weight,
                        p % kWarpSize);
        merged[0] = fmaf(weight, sum.x, merged[0]);
        merged[1] = fmaf(weight, sum.y, merged[1]);
        merged[2] = fmaf(weight, sum.z, merged[2]);
        merged[3] = fmaf(weight, sum.w, merged[3]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (col + i < size) Finish(col + i, merged[i] * scale);
      }
    }
  }

 private:
  __device__ float* Record(int part) const {
    return job_.records + int64_t{first_record_ + part} * job_.record_floats();
  }

  __device__ Softmax LoadSoftmax(int part) const {
    if (part >= part_.count) return {};
    return {LoadFresh(Record(part)), LoadFresh(Record(part) + 1)};
  }

  __device__ void Finish(int col, float value) const {
    const int64_t at = int64_t{query_} * job_.cache.head_size + col;
    job_.out[at] = job_.gate ? value * Sigmoid(job_.gate[at]) : value;
  }

  const AttentionJob& job_;
  Part part_;
  int query_;
  int first_record_;
};

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_ATTENTION_JOB_H_
