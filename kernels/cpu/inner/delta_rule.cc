// The gated delta rule for one head.
//
// The memory M is kept transposed and cut into strips of values, each
// [key][strip width]. Strips are independent, so one stays in the first-level
// cache while a run of tokens passes over it, and no sum crosses lanes.

#include <cmath>

#include "kernels/cpu/inner/kernels.h"
#include "kernels/cpu/inner/simd.h"

namespace motley::cpu::MOTLEY_ISA {
namespace {

constexpr int kRunTokens = 8;

// What all strips need of one token.
struct Token {
  alignas(32) float query[kMaxDeltaHeadSize];
  alignas(32) float key[kMaxDeltaHeadSize];
  float key_dot_query;
  float decay;
  float beta;
  const float* value;
  float* out;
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
}

// Since M' = decay M + delta (x) k, the output M' q is decay (M q) +
// delta (k . q). So one pass reads M for both k and q, and one updates it.
template <int kVectors>
void UpdateStrip(const Token& token, int size, int first_value, float* strip) {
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
  }
  for (int k = 0; k < size; ++k) {
    const Floats key = Splat(token.key[k]);
    MOTLEY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      float* memory = &strip[k * kWidth + v * kLanes];
      Store(MulAdd(decay, Load(memory), delta[v] * key), memory);
    }
  }
}

template <int kVectors>
void RunInStrips(const DeltaHead& head) {
  const int size = head.in->head_size;
  Token tokens[kRunTokens];
  for (int row = head.rows.begin; row < head.rows.end;) {
    int count = 0;
    while (count < kRunTokens && row < head.rows.end) {
      Prepare(head, row++, tokens[count++]);
    }
    for (int first = 0; first < size; first += kVectors * kLanes) {
      for (int t = 0; t < count; ++t) {
        UpdateStrip<kVectors>(tokens[t], size, first,
                              &head.state[first * size]);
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
