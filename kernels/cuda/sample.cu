// Sampling. The first kernel spreads the one pass over the vocabulary across
// the card, and leaves the best token and the weight of each group of tokens.
// The second gives each row a block, which mostly needs only those: the k
// likeliest tokens all lie in the k groups with the best tokens. Top-k, top-p
// and the draw then each ask a Selector where a running sum passes a target.

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>

#include "base/units.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/sample.h"
#include "kernels/cuda/select.h"

namespace motley::cuda {
namespace {

constexpr int kGroupTokens = 128;
constexpr int kLaneTokens = kGroupTokens / kWarpSize;
constexpr int kMostThreads = 1024;

// --- Keys: a logit and its token, which order as Sampler ranks them. ---

constexpr uint32_t kSignBit = 0x80000000;

__device__ uint64_t KeyOf(float logit, int token) {
  const uint32_t bits = logit == 0 ? 0 : __float_as_uint(logit);  // -0 ties.
  const uint32_t rank = bits & kSignBit ? ~bits : bits | kSignBit;
  return uint64_t{rank} << 32 | ~static_cast<uint32_t>(token);
}
__device__ int32_t TokenOf(uint64_t key) { return static_cast<int32_t>(~key); }
__device__ float LogitOf(uint64_t key) {
  const auto rank = static_cast<uint32_t>(key >> 32);
  return __uint_as_float(rank & kSignBit ? rank ^ kSignBit : ~rank);
}

// Divides the keys of logits of at least `bound` from the rest, and from bans.
__device__ uint64_t FloorAt(double bound) {
  const auto nearest = static_cast<float>(fmax(bound, -double{FLT_MAX}));
  return ((KeyOf(nearest, 0) >> 32) + (nearest < bound)) << 32;
}

__device__ uint64_t Higher(uint64_t a, uint64_t b) { return a > b ? a : b; }

// --- Weights. ---

// That of the likeliest token. Sums have room for 2^23 of it.
constexpr float kFullWeight = 0x1p40F;
// A token that lies so many temperatures under it weighs 0.
constexpr float kDeepest = 28;

struct ByCount {
  __device__ uint64_t operator()(uint64_t /*key*/) const { return 1; }
};

struct ByOdds {
  __device__ uint64_t operator()(uint64_t key) const {
    return static_cast<uint64_t>(kFullWeight *
                                 expf((LogitOf(key) - largest) / temperature));
  }

  float largest;
  float temperature;
};

// --- Groups. ---

// The workspace, or one row's part of it.
struct Tables {
  __device__ Tables Row(int64_t row, int vocabulary) const {
    return {groups, best + row * groups, weights + row * groups,
            candidates + row * vocabulary};
  }

  int groups;
  uint64_t* best;        // [groups]
  float* weights;        // [groups], the sum of exp(logit - the group's best).
  uint64_t* candidates;  // [vocabulary]
};

// A lane's share of a group, as keys; 0 stands for those past the vocabulary.
struct GroupKeys {
  __device__ GroupKeys(const float* logits, int vocabulary, int group) {
#pragma unroll
    for (int i = 0; i < kLaneTokens; ++i) {
      const int token = group * kGroupTokens + i * kWarpSize + Lane();
      const float logit = logits[min(token, vocabulary - 1)];
      keys[i] = token < vocabulary ? KeyOf(logit, token) : 0;
    }
  }

  uint64_t keys[kLaneTokens];
};

// For a warp. The weight is NaN if a logit is neither finite nor a ban.
__device__ __forceinline__ void Summarise(const float* logits, int vocabulary,
                                          int group, bool may_have_bans,
                                          const Tables& tables) {
  const GroupKeys share(logits, vocabulary, group);
  uint64_t best = 0;
#pragma unroll
  for (const uint64_t key : share.keys) best = Higher(best, key);
  best = WarpReduce(best, [](uint64_t a, uint64_t b) { return Higher(a, b); });

  const float ban_weight = may_have_bans ? 0 : NAN;
  float weight = 0;
#pragma unroll
  for (const uint64_t key : share.keys) {
    if (key == 0) continue;
    const float logit = LogitOf(key);
    weight += logit == kBanned ? ban_weight : expf(logit - LogitOf(best));
  }
  weight = WarpSum(weight);
  if (Lane() == 0) {
    tables.best[group] = best;
    tables.weights[group] = weight;
  }
}

// A warp takes a group; blockIdx.y is the row.
__global__ void __launch_bounds__(256)
    SummariseKernel(ConstMatrix logits, Tables tables) {
  const int group = static_cast<int>(Item() / kWarpSize);
  if (group >= tables.groups) return;
  Summarise(logits.row(blockIdx.y), logits.cols, group, /*may_have_bans=*/false,
            tables.Row(blockIdx.y, logits.cols));
}

// --- A row. ---

struct RowMemory {
  Selector selector;
  uint64_t keys[kMaxTopLogprobs];
  uint64_t integer_slots[kMostThreads / kWarpSize];
  float float_slots[kMostThreads / kWarpSize];
  int count;
};

// All of the block calls each function, and all threads get its result. Most
// loops run once or twice, so unrolling them would only add code to fetch.
class RowSampler {
 public:
  __device__ RowSampler(float* logits, int vocabulary, const Tables& tables)
      : logits_(logits), vocabulary_(vocabulary), tables_(tables) {
    Survey();
  }

  __device__ bool finite() const { return !isnan(weight_); }
  __device__ bool all_banned() const { return largest() == kBanned; }
  // The logarithm of the softmax's denominator.
  __device__ double log_sum() const {
    return double{largest()} + logf(weight_);
  }

  // Writes the `count` likeliest tokens in order.
  __device__ __forceinline__ void ListLikeliest(int count, TokenLogprob* out) {
    uint64_t* keys = memory().keys;
    const KeyList likeliest = Likeliest(count);
    Collect(keys, [&](auto keep) { likeliest.ForEach(keep); });
#pragma unroll 1
    for (int i = Thread(); i < count; i += Threads()) {
      const uint64_t key = keys[i];
      int rank = 0;
      for (int j = 0; j < count; ++j) rank += keys[j] > key;
      out[rank] = {TokenOf(key), static_cast<float>(LogitOf(key) - log_sum())};
    }
  }

  // Bans the tokens whose bit is 0. A lane writes just those that it then
  // reads.
  __device__ __forceinline__ void Mask(const uint32_t* mask) {
    __syncthreads();
    ForEachByWarp(
        tables_.groups, [](int /*group*/) { return true; },
        [&](int g) {
#pragma unroll
          for (int i = 0; i < kLaneTokens; ++i) {
            const int token = g * kGroupTokens + i * kWarpSize + Lane();
            if (token < vocabulary_ &&
                (mask[token / 32] >> token % 32 & 1) == 0) {
              logits_[token] = kBanned;
            }
          }
          Summarise(logits_, vocabulary_, g, /*may_have_bans=*/true, tables_);
        });
    __syncthreads();
    Survey();
  }

  __device__ __forceinline__ void Edit(LogitEdit* edits, int count,
                                       const Penalties& penalties) {
#pragma unroll 1
    for (int i = Thread(); i < count; i += Threads()) {
      const int32_t token = edits[i].token;
      if (i > 0 && edits[i - 1].token == token) continue;
      const float original = logits_[token];
      float logit = original;
      for (int j = i; j < count && edits[j].token == token; ++j) {
        logit = penalties.Apply(Biased(logit, edits[j].bias), edits[j].repeats);
        edits[j].original = original;
      }
      logits_[token] = logit;
    }
    __syncthreads();
    const auto group_of = [&](int i) { return edits[i].token / kGroupTokens; };
    ForEachByWarp(
        count, [&](int i) { return i == 0 || group_of(i) != group_of(i - 1); },
        [&](int i) {
          Summarise(logits_, vocabulary_, group_of(i), /*may_have_bans=*/true,
                    tables_);
        });
    __syncthreads();
    Survey();
  }

  // Top-k, top-p and min-p each raise the floor under the list.
  __device__ __forceinline__ int32_t Choose(const DrawOrder& order) {
    if (order.top_k == 1) return TokenOf(best_);
    const uint64_t min_p_floor = FloorAt(largest() + order.log_min_p);
    const ByOdds odds = {largest(), 1};
    KeyList list;
    double total = double{weight_} * kFullWeight;  // Of what top-k leaves.
    if (order.top_k > 0) {
      list = Likeliest(order.top_k);
      total = static_cast<double>(Total(list, odds));
      list.low = Higher(list.low, min_p_floor);
    } else {
      // Tokens under the one bound add up to less than what top-p cuts off,
      // and those under the other are too light to be drawn.
      const float share = (1 - order.top_p) / static_cast<float>(vocabulary_);
      const float depth = fminf(-logf(share), kDeepest * order.temperature);
      list = Gather(Higher(min_p_floor, FloorAt(double{largest()} - depth)));
    }
    if (order.top_p < 1) {
      // The last token to stay is the first that makes the sum reach its share.
      const double enough = fmax(ceil(order.top_p * total), 1.0);
      list.low = Find(list, static_cast<uint64_t>(enough) - 1, odds);
    }

    const ByOdds tempered = {largest(), order.temperature};
    const uint64_t sum = Total(list, tempered);
    const auto target = static_cast<uint64_t>(order.uniform * sum);
    return TokenOf(Find(list, target < sum ? target : sum - 1, tempered));
  }

 private:
  __device__ static int Threads() { return static_cast<int>(blockDim.x); }
  __device__ static RowMemory& memory() { return *SharedMemory<RowMemory>(); }
  __device__ float largest() const { return LogitOf(best_); }

  // Works out best_ and weight_ from the groups.
  __device__ __forceinline__ void Survey() {
    const auto higher = [](uint64_t a, uint64_t b) { return Higher(a, b); };
    uint64_t* slots = memory().integer_slots;
    uint64_t best = 0;
#pragma unroll 1
    for (int g = Thread(); g < tables_.groups; g += Threads()) {
      best = Higher(best, tables_.best[g]);
    }
    best = WarpReduce(best, higher);
    if (Lane() == 0) slots[Warp()] = best;
    __syncthreads();
    best_ = WarpReduce(slots[Lane() % (Threads() / kWarpSize)], higher);

    float weight = 0;
#pragma unroll 1
    for (int g = Thread(); g < tables_.groups; g += Threads()) {
      weight += tables_.weights[g] * expf(LogitOf(tables_.best[g]) - largest());
    }
    weight_ = BlockSum(weight, memory().float_slots);
  }

  // Has a warp visit each index below `count` that is wanted. Neighbours go to
  // different warps, as likely tokens have neighbouring numbers.
  template <typename Predicate, typename Visitor>
  __device__ __forceinline__ static void ForEachByWarp(int count,
                                                       Predicate wanted,
                                                       Visitor visit) {
    const int warps = Threads() / kWarpSize;
#pragma unroll 1
    for (int first = Warp(); first < count; first += Threads()) {
      const int own = first + Lane() * warps;
      for (unsigned lanes =
               __ballot_sync(kWholeWarp, own < count && wanted(own));
           lanes != 0; lanes &= lanes - 1) {
        visit(first + (__ffs(lanes) - 1) * warps);
      }
    }
  }

  // Puts the keys that `produce(keep)` keeps in `out`, and counts them.
  template <typename Producer>
  __device__ __forceinline__ static int Collect(uint64_t* out,
                                                Producer produce) {
    int& count = memory().count;
    __syncthreads();
    if (Thread() == 0) count = 0;
    __syncthreads();
    produce([&](uint64_t key) { out[atomicAdd(&count, 1)] = key; });
    __syncthreads();
    return count;
  }

  // The tokens from `floor` up. The list lasts until the next call.
  __device__ __forceinline__ KeyList Gather(uint64_t floor) const {
    const int size = Collect(tables_.candidates, [&](auto keep) {
      ForEachByWarp(
          tables_.groups, [&](int g) { return tables_.best[g] >= floor; },
          [&](int g) {
            const GroupKeys share(logits_, vocabulary_, g);
#pragma unroll
            for (const uint64_t key : share.keys) {
              if (key >= floor) keep(key);
            }
          });
    });
    return {tables_.candidates, size, floor, best_};
  }

  // Fewer than `count` if the others are banned.
  __device__ __forceinline__ KeyList Likeliest(int count) const {
    const KeyList groups = {tables_.best, tables_.groups, FloorAt(kBanned),
                            best_};
    KeyList list = Gather(
        count < groups.size ? Find(groups, count - 1, ByCount()) : groups.low);
    if (list.size > count) list.low = Find(list, count - 1, ByCount());
    return list;
  }

  template <typename Weigher>
  __device__ __forceinline__ static uint64_t Find(const KeyList& list,
                                                  uint64_t target,
                                                  Weigher weigh) {
    return memory().selector.Find(list, target, weigh);
  }

  __device__ __forceinline__ static uint64_t Total(const KeyList& list,
                                                   ByOdds weigh) {
    uint64_t sum = 0;
    list.ForEach([&](uint64_t key) { sum += weigh(key); });
    return BlockSum(sum, memory().integer_slots);
  }

  float* logits_;
  int vocabulary_;
  Tables tables_;
  uint64_t best_;
  float weight_;  // The sum of exp(logit - largest()).
};

// A block takes a row.
__global__ void __launch_bounds__(kMostThreads)
    DrawKernel(Matrix logits, Tables tables, const DrawOrder* orders,
               const uint32_t* masks, LogitEdit* all_edits,
               TokenLogprob* all_results) {
  const DrawOrder& order = orders[blockIdx.x];
  LogitEdit* edits = all_edits + order.edits.begin;
  TokenLogprob* results = all_results + order.results.begin;
  float* row = logits.row(blockIdx.x);
  RowSampler sampler(row, logits.cols, tables.Row(blockIdx.x, logits.cols));
  if (!sampler.finite()) {
    if (Thread() == 0) results[0] = {kLogitsNotFinite};
    return;
  }

  // Log-probabilities are those from before the mask and the edits.
  const double log_sum = sampler.log_sum();
  if (order.results.size() > 1) {
    sampler.ListLikeliest(order.results.size() - 1, results + 1);
  }
  if (order.mask != kNoMask) sampler.Mask(masks + order.mask);
  if (order.edits.size() > 0) {
    sampler.Edit(edits, order.edits.size(), order.penalties);
  }
  if (sampler.all_banned()) {
    if (Thread() == 0) results[0] = {kEveryTokenBanned};
    return;
  }
  const int32_t token = sampler.Choose(order);

  const auto report = [&](float logit) {
    results[0] = {token, static_cast<float>(logit - log_sum)};
  };
  if (Thread() == 0) report(row[token]);
  __syncthreads();
#pragma unroll 1
  for (int i = Thread(); i < order.edits.size(); i += blockDim.x) {
    const bool first = i == 0 || edits[i - 1].token != token;
    if (first && edits[i].token == token) report(edits[i].original);
  }
}

}  // namespace

void Sample(Device& device, Workspace workspace, Matrix logits,
            const DrawOrder* orders, const uint32_t* masks, LogitEdit* edits,
            TokenLogprob* results) {
  const int groups = DivideRoundingUp(logits.cols, kGroupTokens);
  const Tables tables = {groups, workspace.Take<uint64_t>(logits.rows * groups),
                         workspace.Take<float>(logits.rows * groups),
                         workspace.Take<uint64_t>(logits.size())};
  Grid grid = GridFor(groups * kWarpSize);
  grid.blocks.y = logits.rows;
  grid.threads = std::min(grid.threads, groups * kWarpSize);
  Launch(device, SummariseKernel, grid, logits, tables);

  const int threads = std::min(RoundUp(2 * groups, kWarpSize), kMostThreads);
  Launch(device, DrawKernel, {dim3(logits.rows), threads, sizeof(RowMemory)},
         logits, tables, orders, masks, edits, results);
}

}  // namespace motley::cuda
