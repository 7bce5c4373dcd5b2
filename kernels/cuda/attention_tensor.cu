// Attention for prompts on tensor cores.
//
// The tile's queries stay in shared memory as halves. One page's keys, then its
// values, pass through a buffer, each fetched while the other is multiplied. A
// warp takes 16 queries, and keeps their sums in fragments.

#include <cstdint>

#include "kernels/cuda/arch.h"
#include "kernels/cuda/attention_job.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/kv_pages.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/query_tile.h"
#include "kernels/cuda/short_vector.h"

namespace motley::cuda {
namespace {

constexpr int kSide = 16;  // Of a fragment.
constexpr int kWarps = kTileQueries / kSide;
constexpr int kThreads = kWarps * kWarpSize;
static_assert(kPageTokens == 2 * kSide && kWarpSize == 2 * kSide);

// Rows are 16 bytes longer than they need be, to start in different banks.
constexpr int kScoreStride = kPageTokens + 4;
constexpr int kWeightStride = kPageTokens + 8;

template <int kWidth>
struct Shared {
  static constexpr int kStride = kWidth + 8;

  union alignas(32) {
    __half queries[kSide][kStride];
    float sums[kSide][kStride / 2];  // At the end, half of the columns.
  } rows[kWarps];
  __half page[kPageTokens][kStride];
  union alignas(32) {
    float scores[kSide][kScoreStride];
    struct {
      __half weights[kSide][kWeightStride];
      float factors[kSide][kSide];  // Each query's, all along its row.
    } weighed;
  } scratch[kWarps];
  // Here these take no registers from the sums.
  Part part;
  KvContext context;
  CacheTypes types;
};
static_assert(sizeof(Shared<kMaxTiledHeadSize>) <= 64 * kKiB, "As on sm_75.");

// One warp's queries, on their way through the context. Outside of fragments,
// lanes q and q + kSide both look after query q.
template <int kWidth>
class Walker {
 public:
  __device__ Walker(const AttentionJob& job, const QueryTile& tile,
                    const Part& part)
      : tile_(tile), seen_(tile.Seen(Warp() * kSide + Lane() % kSide)) {
    if (Thread() == 0) {
      shared().part = part;
      shared().context = tile.ContextOf(part);
      shared().types = job.cache.types;
    }
    __syncthreads();
    FetchKeys(part.tokens.begin);
#pragma unroll 2
    for (int q = 0; q < kSide; ++q) {
      const float* query = job.queries.row(tile.Query(Warp() * kSide + q));
#pragma unroll
      for (int first = 0; first < kWidth; first += kWarpSize) {
        const int col = first + Lane();
        shared().rows[Warp()].queries[q][col] = __float2half_rn(
            TurnFor(shared().types.keys,
                    col < job.cache.head_size ? query[col] * job.scale : 0));
      }
    }
  }

  __device__ static const Part& part() { return shared().part; }

  // Adds the page that starts with token `first`.
  __device__ void AddPage(int first) {
    StageKeys();
    FetchValues(first);
    Score();
    const bool raised = Weigh(first);
    StageValues();
    FetchKeys(first + kPageTokens);
    if (raised) Shrink();
    AddValues();
  }

  __device__ void PutSums() {
    auto& sums = shared().rows[Warp()].sums;
    const float total =
        softmax_.total + __shfl_xor_sync(kWholeWarp, softmax_.total, kSide);
    const int queries = min(kSide, tile_.size() - Warp() * kSide);
#pragma unroll
    for (int first = 0; first < kWidth; first += kWidth / 2) {
      __syncwarp();
#pragma unroll
      for (int col = 0; col < kWidth / 2; col += kSide) {
        sums_[(first + col) / kSide].Store(&sums[0][col], kStride / 2);
      }
      __syncwarp();
#pragma unroll 1
      for (int q = 0; q < queries; ++q) {
        const Softmax softmax = {__shfl_sync(kWholeWarp, softmax_.peak, q),
                                 __shfl_sync(kWholeWarp, total, q)};
        const Outlet outlet = tile_.OutletOf(part(), Warp() * kSide + q);
        for (int col = Lane(); col < kWidth / 2; col += kWarpSize) {
          outlet.Put(first + col, sums[q][col] / kLift, softmax);
        }
      }
    }
  }

 private:
  // Weights are at most 1, and a long context is mostly tiny ones. This lifts
  // them clear of the subnormal halves.
  static constexpr float kLift = 0x1p15F;

  static constexpr int kStride = Shared<kWidth>::kStride;
  static constexpr int kPieces = kWidth / kPieceCols;
  static constexpr int kLoads = kPageTokens * kPieces / kThreads;

  __device__ static Shared<kWidth>& shared() {
    return *SharedMemory<Shared<kWidth>>();
  }

  __device__ static void StorePiece(const uint4& piece, __half* to) {
    *reinterpret_cast<uint4*>(to) = piece;
  }

  // --- Moving a page. Threads take its pieces in the order of the cache. ---

  __device__ static int KeyPiece(int i) { return Warp() + i * kWarps; }
  __device__ static int ValueToken(int i) {
    return Thread() / kPieces + i * (kThreads / kPieces);
  }

  __device__ void FetchKeys(int first) {
    const PageKeys page = shared().context.KeysAt(first);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      fetched_[i] = page.Load(shared().types.keys, Lane(), KeyPiece(i));
    }
  }

  __device__ void FetchValues(int first) {
    const PageValues page = shared().context.ValuesAt(first);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      fetched_[i] =
          page.Load(shared().types.values, ValueToken(i), Thread() % kPieces);
    }
  }

  __device__ void StageKeys() {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      StorePiece(fetched_[i].Halves(shared().types.keys),
                 &shared().page[Lane()][KeyPiece(i) * kPieceCols]);
    }
    __syncthreads();
  }

  __device__ void StageValues() {
    __syncthreads();
    const int col = Thread() % kPieces * kPieceCols;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      StorePiece(fetched_[i].Halves(shared().types.values),
                 &shared().page[ValueToken(i)][col]);
    }
    __syncthreads();
  }

  // --- Arithmetic. ---

  __device__ void Score() {
    const auto& page = shared().page;
    TensorSums scores[2];
#pragma unroll 4
    for (int col = 0; col < kWidth; col += kSide) {
      const TensorRows queries(&shared().rows[Warp()].queries[0][col], kStride);
      scores[0].AddProduct(queries, TensorColumns(&page[0][col], kStride));
      scores[1].AddProduct(queries, TensorColumns(&page[kSide][col], kStride));
    }
    float* rows = shared().scratch[Warp()].scores[0];
    scores[0].Store(rows, kScoreStride);
    scores[1].Store(rows + kSide, kScoreStride);
    __syncwarp();
  }

  // Replaces the scores by weights and factors. Tells if any factor is not 1.
  __device__ bool Weigh(int first) {
    auto& scratch = shared().scratch[Warp()];
    const int q = Lane() % kSide;
    const int token = Lane() / kSide * kSide;
    auto scores = LoadVector<kSide>(&scratch.scores[q][token]);
    __syncwarp();

    float peak = kHiddenScore;
#pragma unroll
    for (int i = 0; i < kSide; ++i) {
      if (first + token + i >= seen_) {
        scores.at[i] = kHiddenScore;
      }
      peak = fmaxf(peak, scores[i]);
    }
    const float factor =
        softmax_.Raise(fmaxf(peak, __shfl_xor_sync(kWholeWarp, peak, kSide)));
#pragma unroll
    for (float& score : scores.at) {
      const float weight = softmax_.Weight(score);
      softmax_.total += weight;
      score = weight * kLift;
    }
#pragma unroll
    for (int i = 0; i < kSide; i += kPieceCols) {
      StorePiece(NarrowPiece(scores.at + i),
                 &scratch.weighed.weights[q][token + i]);
    }

    if (!__any_sync(kWholeWarp, factor != 1)) return false;
    const float factors[] = {factor, factor, factor, factor};
    StoreVector<4>(factors, &scratch.weighed.factors[q][token / 2]);
    StoreVector<4>(factors, &scratch.weighed.factors[q][token / 2 + 4]);
    return true;
  }

  // CUDA does not say which row an element of a fragment is in, so the factors
  // become a fragment too.
  __device__ void Shrink() {
    const TensorSums factors(shared().scratch[Warp()].weighed.factors[0],
                             kSide);
#pragma unroll
    for (TensorSums& sums : sums_) sums.MultiplyEach(factors);
  }

  __device__ void AddValues() {
#pragma unroll 1
    for (int token = 0; token < kPageTokens; token += kSide) {
      const TensorRows weights(
          &shared().scratch[Warp()].weighed.weights[0][token], kWeightStride);
#pragma unroll
      for (int i = 0; i < kWidth / kSide; ++i) {
        sums_[i].AddProduct(
            weights,
            TensorRightRows(&shared().page[token][i * kSide], kStride));
      }
    }
  }

  const QueryTile& tile_;
  int seen_;  // Tokens, by this lane's query.
  CachePiece fetched_[kLoads];
  Softmax softmax_;  // Each lane totals its own tokens.
  TensorSums sums_[kWidth / kSide];
};

template <int kWidth>
__global__ void __launch_bounds__(kThreads, 1)
    AttendTensorKernel(AttentionJob job) {
  if constexpr (IsTarget(Arch::kSm70)) {
    BeatFromBlock(job.progress);
    const QueryTile tile(job);
    if (tile.size() == 0) return;
    const Part part = tile.FindPart();
    if (!part.exists()) return;

    Walker<kWidth> walker(job, tile, part);
    for (int first = part.tokens.begin; first < walker.part().tokens.end;
         first += kPageTokens) {
      walker.AddPage(first);
    }
    walker.PutSums();
    tile.MergeIfLast(walker.part());
  }
}

}  // namespace

void AttendByTensorCores(Device& device, const AttentionJob& job) {
  WithHeadWidth(job.cache, [&]<int kWidth>() {
    Launch(device, AttendTensorKernel<kWidth>,
           {TileBlocks(device, job), kThreads, sizeof(Shared<kWidth>)}, job);
  });
}

}  // namespace motley::cuda
