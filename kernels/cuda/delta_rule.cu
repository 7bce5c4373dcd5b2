// The delta rule. A head's state is a square, in the reference's order: a line
// of key weights for each of its values. For each row of a sequence,
//
//   delta  = beta * (value - decay * line . key)
//   result = decay * line . query + delta * key . query
//   line   = decay * line + delta * key
//
// Lines do not depend on each other, so a team of kLanes neighbouring threads
// keeps two of them in registers from a sequence's first row to its last. The
// result is written in terms of the old line so that all of a row's sums cross
// the team at once. What does not depend on the state is worked out beforehand,
// for a run of rows at a time.

#include <algorithm>
#include <cstdint>

#include "base/range.h"
#include "base/units.h"
#include "kernels/cuda/delta_net.h"
#include "kernels/cuda/intrinsics.h"
#include "kernels/cuda/launch.h"

namespace motley::cuda {
namespace {

constexpr int kRunRows = kDecodeRows;
constexpr int kQuads = 4;  // A thread's share of a line, in fours of floats.
constexpr int kTeamLines = 2;
constexpr int kLongStepThreads = 128;
constexpr int kDecodeThreads = 512;

// The longest line that a team holds. Shorter ones are padded with zeros.
constexpr int WidthOf(int lanes) { return 4 * kQuads * lanes; }

// A thread's share of a line, a query, a key or a value. The team's accesses
// cover whole cache lines.
template <int kLanes>
struct Share {
  __device__ static int Place(int quad) {
    return 4 * (quad * kLanes + Lane() % kLanes);
  }

  __device__ static Share Load(const float* from, int size = WidthOf(kLanes)) {
    Share share;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      share.quads[i] = Place(i) < size
                           ? *reinterpret_cast<const float4*>(from + Place(i))
                           : float4{};
    }
    return share;
  }

  __device__ void Store(float* to, int size = WidthOf(kLanes)) const {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      if (Place(i) < size) *reinterpret_cast<float4*>(to + Place(i)) = quads[i];
    }
  }

  // Over the whole team.
  __device__ float Dot(const Share& other) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const float4 a = quads[i];
      const float4 b = other.quads[i];
      sum = fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, fmaf(a.w, b.w, sum))));
    }
    return WarpSum<kLanes>(sum);
  }

  __device__ void Scale(float factor) {
#pragma unroll
    for (float4& a : quads) {
      a = {factor * a.x, factor * a.y, factor * a.z, factor * a.w};
    }
  }

  __device__ void Add(float factor, const Share& other) {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const float4 a = quads[i];
      const float4 b = other.quads[i];
      quads[i] = {fmaf(factor, b.x, a.x), fmaf(factor, b.y, a.y),
                  fmaf(factor, b.z, a.z), fmaf(factor, b.w, a.w)};
    }
  }

  float4 quads[kQuads];
};

// One head of one row, ready to meet the state.
template <int kLanes>
struct alignas(16) StagedRow {
  float query[WidthOf(kLanes)];  // Of length 1 / sqrt(head_size).
  float key[WidthOf(kLanes)];    // Of length 1.
  float value[WidthOf(kLanes)];
  float key_dot_query, beta, decay;
};

__device__ float Softplus(float x) { return x > 30 ? x : log1pf(expf(x)); }

// A team takes a row.
template <int kLanes>
__device__ __forceinline__ void Stage(const DeltaInputs& in, int head,
                                      Range run, StagedRow<kLanes>* staged) {
  const int size = in.head_size;
  const int key_head = in.KeyHeadOf(head);
  const int teams = static_cast<int>(blockDim.x) / kLanes;
  for (int first = Warp() * kWarpSize / kLanes; first < run.size();
       first += teams) {
    // Teams past the end must join the shuffles, so they repeat the last row.
    const int t = first + Lane() / kLanes;
    const int row = min(run.begin + t, run.end - 1);
    const auto load = [&](int index) {
      return Share<kLanes>::Load(in.qkv.row(row) + index * size, size);
    };
    Share<kLanes> query = load(key_head);
    Share<kLanes> key = load(in.key_heads + key_head);
    const Share<kLanes> value = load(2 * in.key_heads + head);
    const float alpha = in.alpha.row(row)[head] + in.alpha_bias[head];
    const float decay_rate = in.decay_rate[head];
    const float beta = in.beta.row(row)[head];

    value.Store(staged[t].value);
    query.Scale(rsqrtf(static_cast<float>(size)) /
                fmaxf(sqrtf(query.Dot(query)), in.epsilon));
    key.Scale(1 / fmaxf(sqrtf(key.Dot(key)), in.epsilon));
    query.Store(staged[t].query);
    key.Store(staged[t].key);
    const float key_dot_query = key.Dot(query);
    if (Lane() % kLanes == 0) {
      staged[t].key_dot_query = key_dot_query;
      staged[t].beta = Sigmoid(beta);
      staged[t].decay = expf(decay_rate * Softplus(alpha));
    }
  }
}

// A team's lines of one head's state. A block holds a band of lines; the last
// band may have warps that hold none.
template <int kLanes>
class Lines {
 public:
  static_assert(kDeltaHeadMultiple % (kWarpSize / kLanes * kTeamLines) == 0,
                "Whole warps fall outside a head, never parts of one.");

  // Loads the state, and applies the drafts that were accepted.
  __device__ Lines(const DeltaInputs& in, Matrix states,
                   const SequenceRows& sequence, int head, int band)
      : size_(in.head_size),
        first_((band * blockDim.x + Thread()) / kLanes * kTeamLines),
        home_(states.row(sequence.slot) + head * size_ * size_) {
    const bool empty = sequence.first_index == 0 || first_ >= size_;
#pragma unroll
    for (int i = 0; i < kTeamLines; ++i) {
      lines_[i] = empty ? Share<kLanes>{} : Share<kLanes>::Load(Home(i), size_);
    }
#pragma unroll 1
    for (int draft = 0; draft < sequence.accepted && !empty; ++draft) {
      const DeltaChange change =
          in.Logged(states.row(sequence.slot), sequence.log, draft, head);
      const auto key = Share<kLanes>::Load(change.key, size_);
#pragma unroll
      for (int i = 0; i < kTeamLines; ++i) {
        lines_[i].Scale(*change.decay);
        lines_[i].Add(change.delta[first_ + i], key);
      }
    }
  }

  // Runs one row, and logs it unless log.key is null.
  __device__ void Advance(const StagedRow<kLanes>& row, const DeltaChange& log,
                          float* out) {
    if (first_ >= size_) return;
    const auto query = Share<kLanes>::Load(row.query);
    const auto key = Share<kLanes>::Load(row.key);
    const float decay = row.decay;
    float deltas[kTeamLines];
    float results[kTeamLines];
#pragma unroll
    for (int i = 0; i < kTeamLines; ++i) {
      Share<kLanes>& line = lines_[i];
      line.Scale(decay);
      const float recalled = line.Dot(key);
      const float answer = line.Dot(query);
      deltas[i] = row.beta * (row.value[first_ + i] - recalled);
      results[i] = fmaf(deltas[i], row.key_dot_query, answer);
      line.Add(deltas[i], key);
    }
    if (log.key != nullptr && first_ == 0) key.Store(log.key, size_);
    if (Lane() % kLanes != 0) return;
    *reinterpret_cast<float2*>(out + first_) = {results[0], results[1]};
    if (log.key == nullptr) return;
    *reinterpret_cast<float2*>(log.delta + first_) = {deltas[0], deltas[1]};
    if (first_ == 0) *log.decay = decay;
  }

  __device__ void Store() const {
    if (first_ >= size_) return;
#pragma unroll
    for (int i = 0; i < kTeamLines; ++i) lines_[i].Store(Home(i), size_);
  }

 private:
  __device__ float* Home(int i) const { return home_ + (first_ + i) * size_; }

  int size_;
  int first_;
  float* home_;
  Share<kLanes> lines_[kTeamLines];
};

// Runs some staged rows, whose results go to `out` at distances of `stride`.
// The state is stored after the last row that is no draft.
template <int kLanes>
__device__ __forceinline__ void RunRows(const DeltaInputs& in, Matrix states,
                                        const SequenceRows& sequence, int head,
                                        Range run,
                                        const StagedRow<kLanes>* staged,
                                        Lines<kLanes>& lines, float* out,
                                        int stride) {
#pragma unroll 1
  for (int t = 0; t < run.size(); ++t, out += stride) {
    const int draft = run.begin + t - sequence.first_draft();
    lines.Advance(staged[t],
                  draft < 0 ? DeltaChange{}
                            : in.Logged(states.row(sequence.slot),
                                        1 - sequence.log, draft, head),
                  out);
    if (draft == -1) lines.Store();
  }
}

// The grid is [bands, value heads, sequences].
template <int kLanes>
__global__ void __launch_bounds__(kLongStepThreads, 4)
    DeltaRuleKernel(Batch batch, DeltaInputs in, Matrix states, Matrix out) {
  auto* staged = SharedMemory<StagedRow<kLanes>>();
  const int head = blockIdx.y;
  const SequenceRows sequence = batch.sequences[blockIdx.z];
  const Range rows = sequence.rows;
  Lines<kLanes> lines(in, states, sequence, head, blockIdx.x);
  for (int row = rows.begin; row < rows.end; row += kRunRows) {
    const Range run = {row, min(row + kRunRows, rows.end)};
    Stage(in, head, run, staged);
    __syncthreads();
    RunRows(in, states, sequence, head, run, staged, lines,
            out.row(row) + head * in.head_size, out.cols);
    __syncthreads();
  }
}

template <int kLanes>
struct DecodeMemory {
  StagedRow<kLanes> staged[kDecodeRows];
  float results[kDecodeRows][WidthOf(kLanes)];
};

// The grid is [value heads, sequences]: the norm needs a whole head. One of up
// to 128 values is a single band, so all its state is on its way at once.
template <int kLanes>
__global__ void __launch_bounds__(kDecodeThreads)
    GatedDeltaRuleKernel(Batch batch, DeltaInputs in, int bands,
                         const float* norm, ConstMatrix gate, Matrix states,
                         Matrix out) {
  auto& [staged, results] = *SharedMemory<DecodeMemory<kLanes>>();
  const int size = in.head_size;
  const int head = blockIdx.x;
  const SequenceRows sequence = batch.sequences[blockIdx.y];
  const Range rows = sequence.rows;
  for (int band = 0; band < bands; ++band) {
    Lines<kLanes> lines(in, states, sequence, head, band);
    if (band == 0) {
      Stage(in, head, rows, staged);
      __syncthreads();
    }
    RunRows(in, states, sequence, head, rows, staged, lines, results[0],
            WidthOf(kLanes));
  }
  __syncthreads();

  const int warps = static_cast<int>(blockDim.x) / kWarpSize;
  for (int t = Warp(); t < rows.size(); t += warps) {
    float squares = 0;
    for (int i = Lane(); i < size; i += kWarpSize) {
      squares = fmaf(results[t][i], results[t][i], squares);
    }
    const float scale = rsqrtf(WarpSum(squares) / size + in.epsilon);
    const float* gates = gate.row(rows.begin + t) + head * size;
    float* gated = out.row(rows.begin + t) + head * size;
    // Loading before any store lets the loads overlap.
    float values[WidthOf(kLanes) / kWarpSize];
#pragma unroll
    for (int j = 0; j < WidthOf(kLanes) / kWarpSize; ++j) {
      const int i = min(j * kWarpSize + Lane(), size - 1);
      values[j] = norm[i] * scale * results[t][i] * Silu(gates[i]);
    }
#pragma unroll
    for (int j = 0; j < WidthOf(kLanes) / kWarpSize; ++j) {
      const int i = j * kWarpSize + Lane();
      if (i < size) gated[i] = values[j];
    }
  }
}

// Calls `visit.operator()<kLanes>(threads, bands)`, for blocks of no more than
// `most_threads`.
template <typename Visitor>
void WithBands(int head_size, int most_threads, Visitor visit) {
  const auto cut = [&]<int kLanes>() {
    const int head_threads = head_size / kTeamLines * kLanes;
    visit.template operator()<kLanes>(
        std::min(head_threads, most_threads),
        DivideRoundingUp(head_threads, most_threads));
  };
  static_assert(WidthOf(16) >= kMaxDeltaHeadSize);
  if (head_size <= WidthOf(8)) return cut.template operator()<8>();
  cut.template operator()<16>();
}

}  // namespace

void DeltaRule(Device& device, const Batch& batch, const DeltaInputs& in,
               Matrix states, Matrix out) {
  WithBands(in.head_size, kLongStepThreads,
            [&]<int kLanes>(int threads, int bands) {
              Launch(device, DeltaRuleKernel<kLanes>,
                     {dim3(bands, in.value_heads, batch.sequence_count),
                      threads, kRunRows * sizeof(StagedRow<kLanes>)},
                     batch, in, states, out);
            });
}

void GatedDeltaRule(Device& device, const Batch& batch, const DeltaInputs& in,
                    const float* norm, ConstMatrix gate, Matrix states,
                    Matrix out) {
  WithBands(in.head_size, kDecodeThreads,
            [&]<int kLanes>(int threads, int bands) {
              Launch(device, GatedDeltaRuleKernel<kLanes>,
                     {dim3(in.value_heads, batch.sequence_count), threads,
                      sizeof(DecodeMemory<kLanes>)},
                     batch, in, bands, norm, gate, states, out);
            });
}

}  // namespace motley::cuda
