// Attention for rows that are being decoded, which is bound by reading the
// cache. A block takes one part of one row's context, for up to kHeads queries
// that share a head of the cache. Each piece goes straight to the registers of
// one thread, which uses it for all of them. All arithmetic is in fp32.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "base/units.h"
#include "kernels/cuda/attention_job.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/kv_pages.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/short_vector.h"

namespace motley::cuda {
namespace {

constexpr int kWarps = 8;  // At least kHeads: each query's softmax has a warp.
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kBlocksPerMultiprocessor = 2;
constexpr int kTilePages = 2;
constexpr int kTileTokens = kTilePages * kPageTokens;
static_assert(kPageTokens == kWarpSize);

// Which rows the kernel takes, and how it may cut them.
struct Plan {
  int most_rows;    // Of a sequence.
  int bundles;      // Of kHeads queries, for each head of the cache.
  int most_parts;   // Of one row.
  int total_parts;  // Of all rows, unless each has only one.
};

// What one block does.
struct Task {
  Part part;
  KvContext context;
  CacheTypes types;
  int heads;  // Up to kHeads queries, which follow one another.
  int first_query;
  int first_record;  // The first query's.
  int most_parts;    // From one query's records to the next one's.
  int counter;
  int pieces;  // Of a head.
  int teams;   // Of a thread for each piece.
};

struct alignas(16) Shared {
  union {
    // What each warp's pieces add to the scores: [warp][query][token].
    float scores[kWarps][kWarps][kTileTokens];
    // At the end, one query's sums from each thread.
    float sums[kThreads * kPieceCols];
  };
  float weights[kTileTokens][kWarps];
  float factors[kWarps];
  // Here these take no registers from the loops.
  Task task;
  Softmax softmaxes[kThreads];  // Each lane totals its own tokens.
  // The queries follow, as [col][kWarps]. In the end their sums replace them.
};

__device__ int CountRows(const Batch& batch, int most_rows) {
  int count = 0;
  for (int s = 0; s < batch.sequence_count; ++s) {
    const int rows = batch.sequences[s].rows.size();
    if (rows <= most_rows) count += rows;
  }
  return count;
}

// The nth of the rows that CountRows() counts, as a sequence of its own.
__device__ SequenceRows FindRow(const Batch& batch, int most_rows, int n) {
  for (const SequenceRows* s = batch.sequences;; ++s) {
    const int rows = s->rows.size();
    if (rows > most_rows) continue;
    if (n < rows) {
      const int row = s->rows.begin + n;
      return {{row, row + 1}, s->slot, s->first_index + n};
    }
    n -= rows;
  }
}

// Rows vary fastest, so that those of one sequence meet in the card's cache.
__device__ Task FindTask(const AttentionJob& job, const Plan& plan,
                         int bundle_heads) {
  const int rows = CountRows(job.batch, plan.most_rows);
  if (rows == 0) return {};
  const int bundles = job.cache.heads * plan.bundles;
  const int nth_row = blockIdx.x % rows;
  const int bundle = blockIdx.x / rows % bundles;
  const int kv_head = bundle / plan.bundles;
  const int head = kv_head * job.group + bundle % plan.bundles * bundle_heads;
  const int most_parts = max(1, min(plan.most_parts, plan.total_parts / rows));
  const SequenceRows row = FindRow(job.batch, plan.most_rows, nth_row);
  const int pieces = PiecesOf(job.cache);
  const Part part = CutContext(job.SeenFrom(row.first_index), kTileTokens,
                               most_parts, blockIdx.x / rows / bundles);
  return {.part = part,
          .context = {job.batch, job.cache, row.slot, kv_head, part.tokens.end},
          .types = job.cache.types,
          .heads = min(bundle_heads, (kv_head + 1) * job.group - head),
          .first_query = row.rows.begin * job.heads + head,
          .first_record = (nth_row * job.heads + head) * most_parts,
          .most_parts = most_parts,
          .counter = nth_row * bundles + bundle,
          .pieces = pieces,
          .teams = min(kThreads / pieces, kPageTokens)};
}

template <Side kSide>
using Tile = std::array<PagePart<kSide>, kTilePages>;

template <Side kSide>
__device__ Tile<kSide> TileAt(const KvContext& context, int first) {
  return {context.PartAt<kSide>(first),
          context.PartAt<kSide>(first + kPageTokens)};
}

// A lane takes one token of each page, and a warp every kWarps-th piece. Here
// and in AddValues(), the next pieces are on their way while these are used.
template <int kHeads>
__device__ void Score(TensorType type, const Tile<Side::kKeys>& pages,
                      const float* queries, Shared& shared) {
  CachePiece next[kTilePages];
#pragma unroll
  for (int p = 0; p < kTilePages; ++p) {
    next[p] = pages[p].Load(type, Lane(), Warp());
  }
  float scores[kHeads][kTilePages] = {};
#pragma unroll 1
  for (int piece = Warp(); piece < pages[0].pieces; piece += kWarps) {
    float keys[kTilePages][kPieceCols];
#pragma unroll
    for (int p = 0; p < kTilePages; ++p) {
      next[p].Widen(type, keys[p]);
      next[p] = pages[p].Load(type, Lane(), piece + kWarps);
    }
#pragma unroll
    for (int c = 0; c < kPieceCols; ++c) {
      const auto column =
          LoadVector<kWarps>(queries + (piece * kPieceCols + c) * kWarps);
#pragma unroll
      for (int h = 0; h < kHeads; ++h) {
#pragma unroll
        for (int p = 0; p < kTilePages; ++p) {
          scores[h][p] = fmaf(column[h], keys[p][c], scores[h][p]);
        }
      }
    }
  }
#pragma unroll
  for (int h = 0; h < kHeads; ++h) {
#pragma unroll
    for (int p = 0; p < kTilePages; ++p) {
      shared.scores[Warp()][h][p * kPageTokens + Lane()] = scores[h][p];
    }
  }
}

// A warp turns its query's scores into weights. Tells if the earlier ones
// shrink.
__device__ bool Weigh(int tokens, Shared& shared) {
  Softmax& softmax = shared.softmaxes[Thread()];
  float scores[kTilePages] = {};
  float peak = kHiddenScore;
#pragma unroll
  for (int p = 0; p < kTilePages; ++p) {
    const int token = p * kPageTokens + Lane();
#pragma unroll
    for (const auto& of_warp : shared.scores) {
      scores[p] += of_warp[Warp()][token];
    }
    if (token >= tokens) scores[p] = kHiddenScore;
    peak = fmaxf(peak, scores[p]);
  }
  const float factor = softmax.Raise(WarpMax(peak));
  if (Lane() == 0) shared.factors[Warp()] = factor;
#pragma unroll
  for (int p = 0; p < kTilePages; ++p) {
    const float weight = softmax.Weight(scores[p]);
    softmax.total += weight;
    shared.weights[p * kPageTokens + Lane()][Warp()] = weight;
  }
  return factor != 1;
}

template <int kHeads>
__device__ void Shrink(const Shared& shared,
                       float (&sums)[kHeads][kPieceCols]) {
#pragma unroll
  for (int h = 0; h < kHeads; ++h) {
#pragma unroll
    for (float& sum : sums[h]) sum *= shared.factors[h];
  }
}

// A team takes every few tokens of each page, and each of its threads a piece.
template <int kHeads>
__device__ void AddValues(TensorType type, const Tile<Side::kValues>& pages,
                          const Shared& shared,
                          float (&sums)[kHeads][kPieceCols]) {
  const int teams = shared.task.teams;
  const int team = Thread() / shared.task.pieces;
  const int piece = Thread() % shared.task.pieces;
  if (team >= teams) return;
  CachePiece next[kTilePages];
#pragma unroll
  for (int p = 0; p < kTilePages; ++p) {
    next[p] = pages[p].Load(type, team, piece);
  }
#pragma unroll 1
  for (int token = team; token < kPageTokens; token += teams) {
#pragma unroll
    for (int p = 0; p < kTilePages; ++p) {
      float values[kPieceCols];
      next[p].Widen(type, values);
      next[p] = pages[p].Load(type, token + teams, piece);
      const auto weights =
          LoadVector<kWarps>(shared.weights[p * kPageTokens + token]);
#pragma unroll
      for (int h = 0; h < kHeads; ++h) {
#pragma unroll
        for (int c = 0; c < kPieceCols; ++c) {
          sums[h][c] = fmaf(weights[h], values[c], sums[h][c]);
        }
      }
    }
  }
}

// Adds up the teams' sums, into `out`: [kHeads][cols].
template <int kHeads>
__device__ void JoinTeams(const float (&sums)[kHeads][kPieceCols], int teams,
                          int cols, Shared& shared, float* out) {
#pragma unroll
  for (int h = 0; h < kHeads; ++h) {
    StoreVector<kPieceCols>(sums[h], shared.sums + Thread() * kPieceCols);
    __syncthreads();
#pragma unroll 1
    for (int col = Thread(); col < cols; col += kThreads) {
      float sum = 0;
#pragma unroll 4
      for (int t = 0; t < teams; ++t) sum += shared.sums[t * cols + col];
      out[h * cols + col] = sum;
    }
    __syncthreads();
  }
}

template <int kHeads>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    AttendRowsKernel(AttentionJob job, Plan plan) {
  BeatFromBlock(job.progress);
  Shared& shared = *SharedMemory<Shared>();
  if (Thread() == 0) shared.task = FindTask(job, plan, kHeads);
  __syncthreads();
  const Task& task = shared.task;
  const Part& part = task.part;
  if (!part.exists()) return;

  const CacheTypes& types = task.types;
  const int cols = PiecesOf(job.cache) * kPieceCols;
  auto* queries = reinterpret_cast<float*>(&shared + 1);
  for (int col = Thread(); col < cols; col += kThreads) {
    const float* query = job.queries.row(task.first_query) + col;
    float column[kWarps] = {};
#pragma unroll
    for (int h = 0; h < kHeads; ++h, query += job.queries.cols) {
      if (h < task.heads && col < job.queries.cols) {
        column[h] = *query * job.scale;
      }
      column[h] = TurnFor(types.keys, column[h]);
    }
    StoreVector<kWarps>(column, queries + col * kWarps);
  }
  __syncthreads();

  shared.softmaxes[Thread()] = {};
  float sums[kHeads][kPieceCols] = {};
  for (int first = part.tokens.begin; first < part.tokens.end;
       first += kTileTokens) {
    Score<kHeads>(types.keys, TileAt<Side::kKeys>(task.context, first), queries,
                  shared);
    __syncthreads();
    const bool raised =
        Warp() < kHeads && Weigh(part.tokens.end - first, shared);
    if (__syncthreads_or(raised)) Shrink(shared, sums);
    AddValues(types.values, TileAt<Side::kValues>(task.context, first), shared,
              sums);
  }
  JoinTeams(sums, task.teams, cols, shared, queries);

  const Outlet outlet(job, part, task.first_query + Warp(),
                      task.first_record + Warp() * task.most_parts);
  if (Warp() < task.heads) {
    Softmax softmax = shared.softmaxes[Thread()];
    softmax.total = WarpSum(softmax.total);
    for (int col = Lane(); col < cols; col += kWarpSize) {
      outlet.Put(col, queries[Warp() * cols + col], softmax);
    }
  }
  if (part.count > 1 && LastToArrive(job.counters + task.counter, part.count) &&
      Warp() < task.heads) {
    outlet.Merge();
  }
}

template <int kHeads>
void LaunchRows(Device& device, const AttentionJob& job, int most_rows) {
  Plan plan = {most_rows, DivideRoundingUp(job.group, kHeads), 1, 0};
  const int bundles = job.cache.heads * plan.bundles;
  if (!device.plain) {
    // A row that is cut has two parts or more, and a counter for each bundle.
    plan.total_parts = std::min(job.record_rows, 2 * (kCounters / bundles));
    // One row fills the card, and kDecodeRows rows are each cut as if alone.
    plan.most_parts = std::max(
        1,
        std::min({kBlocksPerMultiprocessor * device.multiprocessors / bundles,
                  plan.total_parts / kDecodeRows, kMaxParts}));
  }
  // Only the card knows how many rows there are to take, and how long they are.
  const int rows = std::min(job.rows, most_rows * job.batch.sequence_count);
  const int parts =
      std::max(rows, std::min(rows * plan.most_parts, plan.total_parts));
  const int64_t shared_bytes =
      sizeof(Shared) + kWarps * job.cache.padded_head_size() * sizeof(float);
  Launch(device, AttendRowsKernel<kHeads>,
         {dim3(parts * bundles), kThreads, shared_bytes}, job, plan);
}

}  // namespace

void AttendByRows(Device& device, const AttentionJob& job, int most_rows) {
  // A group is cut into the fewest bundles, and those are as small as can be.
  const int heads =
      DivideRoundingUp(job.group, DivideRoundingUp(job.group, kWarps));
  if (heads <= 4 || device.plain) return LaunchRows<4>(device, job, most_rows);
  if (heads <= 6) return LaunchRows<6>(device, job, most_rows);
  LaunchRows<8>(device, job, most_rows);
}

}  // namespace motley::cuda
