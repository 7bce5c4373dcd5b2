// Attention for prompts on cards without tensor cores.
//
// Queries times keys, and weights times values, are the same product: each warp
// has kQueries rows on the left, all warps share the right, and a lane sums a
// few columns of each row in registers. Both sides pass through shared memory
// in slabs of kDepth words, and each slab is fetched while the one before it is
// multiplied.
//
// A word is a float. Only for values on kSm60 is it a pair of halves, whose
// sums are folded into fp32 after each slab. Scores never are: where keys have
// large biases, as Qwen2's do, halves would round away their differences.

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/arch.h"
#include "kernels/cuda/attention_job.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/kv_pages.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/query_tile.h"
#include "kernels/cuda/short_vector.h"

namespace motley::cuda {
namespace {

constexpr int kQueries = 8;  // Of one warp.
constexpr int kWarps = kTileQueries / kQueries;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kTilePages = 4;  // A lane scores one token of each.
constexpr int kTileTokens = kTilePages * kPageTokens;
constexpr int kDepth = kPageTokens;
static_assert(kDepth == kWarpSize && kPartGrain % kTileTokens == 0);

// --- The two kinds of word. ---

// A query's weights are measured in this unit. With halves, none is then as
// large as 1 / kDepth, so a slab's sums cannot overflow, whatever the values
// are; and weights that are all tiny do not vanish.
template <bool kPairs>
__device__ float UnitFor(float largest) {
  return kPairs ? (kDepth + 2) * fmaxf(largest, 1e-30F) : 1;
}

template <bool kPairs>
__device__ uint32_t WordOf(float x) {
  return kPairs ? NarrowPair(x, x) : __float_as_uint(x);
}

template <bool kPairs>
__device__ auto WordsOf(TensorType type, const CachePiece& piece) {
  if constexpr (kPairs) {
    const uint4 pairs = piece.Halves(type);
    return ShortVector<uint32_t, 4>{{pairs.x, pairs.y, pairs.z, pairs.w}};
  } else {
    float cols[kPieceCols];
    piece.Widen(type, cols);
    ShortVector<uint32_t, kPieceCols> words;
#pragma unroll
    for (int i = 0; i < kPieceCols; ++i) words.at[i] = __float_as_uint(cols[i]);
    return words;
  }
}

// A sum is a float, or a word of two halves.
template <typename Sum>
__device__ void AddProduct(uint32_t a, uint32_t b, Sum& sum) {
  if constexpr (std::is_same_v<Sum, float>) {
    sum = fmaf(__uint_as_float(a), __uint_as_float(b), sum);
  } else {
    sum = FmaPairs(a, b, sum);
  }
}

// --- Slabs. ---

// A warp's left side. Runs of four words keep its stores free of conflicts.
union alignas(16) LeftSlab {
  uint32_t words[kQueries / 4][kDepth][4];
  float sums[kMaxTiledHeadSize];  // At the end, those of one query.
};

struct Shared {
  LeftSlab left[kWarps];
  uint32_t right[kDepth * kMaxTiledHeadSize];
  const float* queries[kTileQueries];
};

// Where word `i` of this lane's kWords is in a row of the right side.
template <int kWords>
__device__ int PlaceOf(int i) {
  constexpr int kRun = kWords < 4 ? kWords : 4;
  return (i / kRun * kWarpSize + Lane()) * kRun + i % kRun;
}

template <typename Sum, int kWords>
__device__ void Multiply(const Shared& shared, Sum (&sums)[kQueries][kWords]) {
  constexpr int kRun = kWords < 4 ? kWords : 4;
  const LeftSlab& slab = shared.left[Warp()];
#pragma unroll 4
  for (int d = 0; d < kDepth; ++d) {
    const ShortVector<uint32_t, 4> left[] = {LoadVector<4>(slab.words[0][d]),
                                             LoadVector<4>(slab.words[1][d])};
#pragma unroll
    for (int run = 0; run < kWords; run += kRun) {
      const auto right = LoadVector<kRun>(
          shared.right + d * kWords * kWarpSize + PlaceOf<kWords>(run));
#pragma unroll
      for (int q = 0; q < kQueries; ++q) {
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          AddProduct(left[q / 4][q % 4], right[i], sums[q][run + i]);
        }
      }
    }
  }
}

// --- One warp's queries, on their way through the context. ---

template <bool kPairs, int kWidth>
class Walker {
 public:
  __device__ Walker(const AttentionJob& job, const QueryTile& tile,
                    const Part& part)
      : job_(job), tile_(tile), part_(part), context_(tile.ContextOf(part)) {
    if (Lane() < kQueries) {
      shared().queries[InTile(Lane())] =
          job.queries.row(tile.Query(InTile(Lane())));
    }
    __syncwarp();
  }

  // Adds the kTileTokens tokens from `first` on.
  __device__ void AddTile(int first) {
    float scores[kQueries][kTilePages] = {};
    Score(first, scores);
    float units[kQueries];
#pragma unroll
    for (int q = 0; q < kQueries; ++q) units[q] = Weigh(first, q, scores[q]);
    AddValues(first, scores, units);
  }

  __device__ void PutSums() {
    float* row = shared().left[Warp()].sums;
#pragma unroll
    for (int q = 0; q < kQueries; ++q) {
      if (InTile(q) >= tile_.size()) break;
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kCols; ++i) {
        row[PlaceOf<kCols / kPerWord>(i / kPerWord) * kPerWord + i % kPerWord] =
            sums_[q][i];
      }
      __syncwarp();
      softmax_[q].total = WarpSum(softmax_[q].total);
      const Outlet outlet = tile_.OutletOf(part_, InTile(q));
#pragma unroll 1
      for (int col = Lane(); col < kWidth; col += kWarpSize) {
        outlet.Put(col, row[col], softmax_[q]);
      }
    }
  }

 private:
  static constexpr int kPerWord = kPairs ? 2 : 1;
  static constexpr int kCols = kWidth / kWarpSize;  // That one lane sums.

  __device__ static Shared& shared() { return *SharedMemory<Shared>(); }

  __device__ static int InTile(int q) { return Warp() * kQueries + q; }

  // Each lane gives one word of depth for all of its warp's queries.
  __device__ static void StoreLeft(const uint32_t (&words)[kQueries]) {
    StoreVector<4>(words, shared().left[Warp()].words[0][Lane()]);
    StoreVector<4>(words + 4, shared().left[Warp()].words[1][Lane()]);
  }

  // A slab is some columns of the queries, and of all the tile's keys.
  __device__ void Score(int first, float (&scores)[kQueries][kTilePages]) {
    constexpr int kPieceStep = kThreads / kTileTokens;
    constexpr int kLoads = kDepth / kPieceCols / kPieceStep;
    // Place 4 * t + p of the right side has token t of page p.
    const int place = Thread() % kTileTokens;
    const int first_piece = Thread() / kTileTokens;
    const TensorType type = job_.cache.types.keys;
    const PageKeys page =
        context_.KeysAt(first + place % kTilePages * kPageTokens);

    CachePiece keys[kLoads];
    uint32_t queries[kQueries];
    const auto fetch = [&](int col) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        keys[i] = page.Load(type, place / kTilePages,
                            col / kPieceCols + first_piece + i * kPieceStep);
      }
#pragma unroll
      for (int q = 0; q < kQueries; ++q) {
        const float* query = shared().queries[InTile(q)];
        queries[q] = __float_as_uint(
            col + Lane() < job_.cache.head_size ? query[col + Lane()] : 0);
      }
    };

    fetch(0);
#pragma unroll 1
    for (int col = 0; col < job_.cache.head_size; col += kDepth) {
      if (type != TensorType::kF16) {
#pragma unroll
        for (uint32_t& query : queries) {
          query = __float_as_uint(WarpHadamard(__uint_as_float(query)));
        }
      }
      __syncthreads();
      StoreLeft(queries);
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int depth = (first_piece + i * kPieceStep) * kPieceCols;
        const auto key = WordsOf</*kPairs=*/false>(type, keys[i]);
#pragma unroll
        for (int w = 0; w < kPieceCols; ++w) {
          shared().right[(depth + w) * kTileTokens + place] = key[w];
        }
      }
      __syncthreads();
      if (col + kDepth < job_.cache.head_size) fetch(col + kDepth);
      Multiply(shared(), scores);
    }
  }

  // Turns a query's scores into weights, and returns the unit that they are in.
  __device__ float Weigh(int first, int q, float (&scores)[kTilePages]) {
    float peak = kHiddenScore;
#pragma unroll
    for (int p = 0; p < kTilePages; ++p) {
      const int token = first + p * kPageTokens + Lane();
      scores[p] =
          token < tile_.Seen(InTile(q)) ? scores[p] * job_.scale : kHiddenScore;
      peak = fmaxf(peak, scores[p]);
    }
    peak = WarpMax(peak);
    Softmax& softmax = softmax_[q];
    const float factor = softmax.Raise(peak);
#pragma unroll
    for (float& sum : sums_[q]) sum *= factor;
    const float unit = UnitFor<kPairs>(softmax.Weight(peak));
#pragma unroll
    for (float& score : scores) {
      const float weight = softmax.Weight(score);
      softmax.total += weight;
      score = __fdividef(weight, unit);
    }
    return unit;
  }

  // A slab is one page: its tokens' weights, and their values.
  __device__ void AddValues(int first, float (&weights)[kQueries][kTilePages],
                            const float (&units)[kQueries]) {
    constexpr int kPieces = kWidth / kPieceCols;
    constexpr int kPieceWords = kPieceCols / kPerWord;
    constexpr int kLoads = kPageTokens * kPieces / kThreads;
    const TensorType type = job_.cache.types.values;
    CachePiece values[kLoads];
    const auto fetch = [&](int token) {
      const PageValues page = context_.ValuesAt(token);
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        values[i] = page.Load(type, Thread() / kPieces + i * kThreads / kPieces,
                              Thread() % kPieces);
      }
    };

    fetch(first);
    const int end = min(first + kTileTokens, part_.tokens.end);
#pragma unroll 1
    for (int token = first; token < end; token += kPageTokens) {
      __syncthreads();
      uint32_t words[kQueries];
#pragma unroll
      for (int q = 0; q < kQueries; ++q) {
        words[q] = WordOf<kPairs>(weights[q][0]);
        // Registers cannot be indexed, so the next page's weight moves up.
#pragma unroll
        for (int p = 1; p < kTilePages; ++p) weights[q][p - 1] = weights[q][p];
      }
      StoreLeft(words);
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        StoreVector<kPieceWords>(
            WordsOf<kPairs>(type, values[i]).at,
            shared().right + (Thread() + i * kThreads) * kPieceWords);
      }
      __syncthreads();
      if (token + kPageTokens < end) fetch(token + kPageTokens);

      if constexpr (kPairs) {
        uint32_t pairs[kQueries][kCols / 2] = {};
        Multiply(shared(), pairs);
#pragma unroll
        for (int q = 0; q < kQueries; ++q) {
#pragma unroll
          for (int i = 0; i < kCols / 2; ++i) {
            const float2 pair = WidenPair(pairs[q][i]);
            sums_[q][2 * i] = fmaf(units[q], pair.x, sums_[q][2 * i]);
            sums_[q][2 * i + 1] = fmaf(units[q], pair.y, sums_[q][2 * i + 1]);
          }
        }
      } else {
        Multiply(shared(), sums_);
      }
    }
  }

  const AttentionJob& job_;
  const QueryTile& tile_;
  const Part& part_;
  KvContext context_;
  Softmax softmax_[kQueries];  // Each lane totals its own tokens.
  float sums_[kQueries][kCols] = {};
};

template <bool kPairs, int kWidth>
__global__ void __launch_bounds__(kThreads, 1)
    AttendTilesKernel(AttentionJob job) {
  if constexpr (kPairs ? IsTarget(Arch::kSm60)
                       : IsTarget(Arch::kSm52) || IsTarget(Arch::kSm61)) {
    BeatFromBlock(job.progress);
    const QueryTile tile(job);
    if (tile.size() == 0) return;
    const Part part = tile.FindPart();
    if (!part.exists()) return;

    Walker<kPairs, kWidth> walker(job, tile, part);
    for (int first = part.tokens.begin; first < part.tokens.end;
         first += kTileTokens) {
      walker.AddTile(first);
    }
    walker.PutSums();
    tile.MergeIfLast(part);
  }
}

}  // namespace

void AttendByTiles(Device& device, const AttentionJob& job) {
  WithHeadWidth(job.cache, [&]<int kWidth>() {
    Launch(device,
           device.arch == Arch::kSm60 ? AttendTilesKernel<true, kWidth>
                                      : AttendTilesKernel<false, kWidth>,
           {TileBlocks(device, job), kThreads, sizeof(Shared)}, job);
  });
}

}  // namespace motley::cuda
