// The gated delta rule for one head.
//
// The memory M is kept transposed and cut into strips of values, each
// [key][strip width]. Strips are independent, so one stays in the first-level
// cache while a run of tokens passes over it, and no sum crosses lanes.

#include <cmath>
#include <cstring>

#include "kernels/cpu/inner/kernels.h"
#include "kernels/cpu/inner/simd.h"

namespace motley::cpu::MOTLEY_ISA {
namespace {

constexpr int kRunTokens = 8;
static_assert(kRunTokens > kMaxDrafts);

// What all strips need of one token.
struct Token {
  alignas(32) float query[kMaxDeltaHeadSize];
  alignas(32) float key[kMaxDeltaHeadSize];
  float key_dot_query;
  float decay;
  float beta;
  const float* value;
  float* out;
  float* logged_delta;  // Null unless it is a draft.
};

float Dot(const float* a, const float* b, int size) {
  Floats sum = {};
  for (int i = 0; i < size; i += kLanes) {
    sum = MulAdd(Load(a + i), Load(b + i), sum);
  }
  return SumOf(sum);
}

void ScaleToLength(const float* x, const DeltaInputs& in, float length,
                   float* out) {
  const float norm = std::sqrt(Dot(x, x, in.head_size));
  const float scale = length / (norm < in.epsilon ? in.epsilon : norm);
  for (int i = 0; i < in.head_size; i += kLanes) {
    Store(Load(x + i) * scale, out + i);
  }
}

void Prepare(const DeltaHead& head, int row, Token& token) {
  const DeltaInputs& in = *head.in;
  const int size = in.head_size;
  const int n = head.head;
  const int m = in.KeyHeadOf(n);
  const ConstMatrix heads = in.qkv.Rows({row, row + 1}).WithCols(size);
  ScaleToLength(heads.row(m), in, 1 / std::sqrt(static_cast<float>(size)),
                token.query);
  ScaleToLength(heads.row(in.key_heads + m), in, 1, token.key);
  token.key_dot_query = Dot(token.key, token.query, size);

  const float alpha = in.alpha.row(row)[n] + in.alpha_bias[n];
  const float softplus = alpha > 20 ? alpha : std::log1p(std::exp(alpha));
  token.decay = std::exp(in.decay_rate[n] * softplus);
  token.beta = 1 / (1 + std::exp(-in.beta.row(row)[n]));
  token.value = heads.row(2 * in.key_heads + n);
  token.out = head.out.WithCols(size).row(row * in.value_heads + n);

  token.logged_delta = nullptr;
  const int draft = row - head.sequence.first_draft();
  if (draft < 0) return;
  const DeltaChange change =
      in.Logged(head.state, 1 - head.sequence.log, draft, n);
  std::memcpy(change.key, token.key, size * sizeof(float));
  *change.decay = token.decay;
  token.logged_delta = change.delta;
}

// to = decay * from + delta (x) key
template <int kVectors>
MOTLEY_INLINE void Change(float decay, const float* key, int size,
                          const Floats (&delta)[kVectors], const float* from,
                          float* to) {
  for (int k = 0; k < size; ++k) {
    const Floats factor = Splat(key[k]);
    MOTLEY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int at = (k * kVectors + v) * kLanes;
      Store(MulAdd(Splat(decay), Load(from + at), delta[v] * factor), to + at);
    }
  }
}

template <int kVectors>
void ApplyAccepted(const DeltaHead& head, int first_value, float* strip) {
  for (int draft = 0; draft < head.sequence.accepted; ++draft) {
    const DeltaChange change =
        head.in->Logged(head.state, head.sequence.log, draft, head.head);
    Floats delta[kVectors];
    for (int v = 0; v < kVectors; ++v) {
      delta[v] = Load(&change.delta[first_value + v * kLanes]);
    }
    Change(*change.decay, change.key, head.in->head_size, delta, strip, strip);
  }
}

// Since M' = decay M + delta (x) k, the output M' q is decay (M q) +
// delta (k . q). So one pass reads M for both k and q, and one updates it.
template <int kVectors>
void UpdateStrip(const Token& token, int size, int first_value,
                 const float* strip, float* updated) {
  constexpr int kWidth = kVectors * kLanes;
  Floats recalled[kVectors] = {};
  Floats answer[kVectors] = {};
  for (int k = 0; k < size; ++k) {
    MOTLEY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats memory = Load(&strip[k * kWidth + v * kLanes]);
      recalled[v] = MulAdd(memory, Splat(token.key[k]), recalled[v]);
      answer[v] = MulAdd(memory, Splat(token.query[k]), answer[v]);
    }
  }
  const Floats decay = Splat(token.decay);
  Floats delta[kVectors];
  MOTLEY_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const int at = first_value + v * kLanes;
    delta[v] = MulAdd(-decay, recalled[v], Load(token.value + at)) * token.beta;
    Store(MulAdd(decay, answer[v], delta[v] * token.key_dot_query),
          token.out + at);
    if (token.logged_delta != nullptr) Store(delta[v], token.logged_delta + at);
  }
  Change(token.decay, token.key, size, delta, strip, updated);
}

template <int kVectors>
void RunInStrips(const DeltaHead& head) {
  constexpr int kWidth = kVectors * kLanes;
  const int size = head.in->head_size;
  const Range rows = head.sequence.rows;
  Token tokens[kRunTokens];
  alignas(64) float spare[kMaxDeltaHeadSize * kWidth];  // Drafts change this.
  for (int row = rows.begin; row < rows.end;) {
    // The first run is the short one, so that the last has all the drafts.
    const bool begins = row == rows.begin;
    const int count = (rows.end - row - 1) % kRunTokens + 1;
    for (int t = 0; t < count; ++t) Prepare(head, row++, tokens[t]);
    for (int first = 0; first < size; first += kWidth) {
      float* strip = &head.state[(head.head * size + first) * size];
      if (begins) ApplyAccepted<kVectors>(head, first, strip);
      for (int t = 0; t < count; ++t) {
        float* updated = tokens[t].logged_delta != nullptr ? spare : strip;
        UpdateStrip<kVectors>(tokens[t], size, first, strip, updated);
        strip = updated;
      }
    }
  }
}

}  // namespace

void DeltaRule(const DeltaHead& head) {
  static_assert(kDeltaHeadMultiple % kLanes == 0);
  const bool wide = head.in->head_size % (4 * kLanes) == 0;
  (wide ? RunInStrips<4> : RunInStrips<1>)(head);
}

}  // namespace motley::cpu::MOTLEY_ISA
