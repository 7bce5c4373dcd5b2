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

constexpr int kLineFloats = 16;
constexpr int kRunTokens = 8;
static_assert(kRunTokens > kMaxDrafts);

// What all strips need of one token.
struct Token {
  alignas(64) float query[kMaxDeltaHeadSize];
  alignas(64) float key[kMaxDeltaHeadSize];
  float key_dot_query;
  float decay;
  float beta;
  const float* value;
  float* out;
  float* logged_delta;  // Null unless it is a draft.
};

float Dot(const float* a, const float* b, int size) {
  RowSum sum;
  for (int i = 0; i < size; i += kLanes) {
    Floats& sums = sum.Next();
    sums = MulAdd(Load(a + i), Load(b + i), sums);
  }
  return sum.Total();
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

  // Rows lie too far apart for the core to foresee them.
  for (int i = 0; i < size; i += kLineFloats) {
    const int64_t ahead = i + int64_t{kRunTokens} * in.qkv.cols;
    __builtin_prefetch(heads.row(m) + ahead);
    __builtin_prefetch(heads.row(in.key_heads + m) + ahead);
    __builtin_prefetch(token.value + ahead);
    __builtin_prefetch(token.out + i, 1);
  }

  token.logged_delta = nullptr;
  const int draft = row - head.sequence.first_draft();
  if (draft < 0) return;
  const DeltaChange change =
      in.Logged(head.state, 1 - head.sequence.log, draft, n);
  std::memcpy(change.key, token.key, size * sizeof(float));
  *change.decay = token.decay;
  token.logged_delta = change.delta;
}

// A strip times a token's key, and times its query.
template <int kVectors>
struct Recall {
  MOTLEY_INLINE void Add(const Token& token, int k, int v, Floats memory) {
    of_key[v] = MulAdd(memory, Splat(token.key[k]), of_key[v]);
    of_query[v] = MulAdd(memory, Splat(token.query[k]), of_query[v]);
  }

  Floats of_key[kVectors] = {};
  Floats of_query[kVectors] = {};
};

// to = decay * from + delta (x) key. Each new vector goes to `visit(k, v, it)`.
template <int kVectors, typename Visitor>
MOTLEY_INLINE void Change(float decay, const float* key, int size,
                          const Floats (&delta)[kVectors], const float* from,
                          float* to, Visitor visit) {
  for (int k = 0; k < size; ++k) {
    const Floats factor = Splat(key[k]);
    Floats memory[kVectors];
    MOTLEY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      memory[v] = MulAdd(Splat(decay), Load(&from[(k * kVectors + v) * kLanes]),
                         delta[v] * factor);
      visit(k, v, memory[v]);
    }
    MOTLEY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      Store(memory[v], &to[(k * kVectors + v) * kLanes]);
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
    Change(*change.decay, change.key, head.in->head_size, delta, strip, strip,
           [](int /*k*/, int /*v*/, Floats /*memory*/) {});
  }
}

// Since M' = decay M + delta (x) k, the output M' q is decay (M q) +
// delta (k . q). So a token needs only M k and M q, which the pass that applies
// the token before it works out on the way. Drafts change `spare` instead.
template <int kVectors>
[[gnu::flatten]] void UpdateStrip(const Token* token, const Token* end,
                                  int size, int first_value, float* strip,
                                  float* spare) {
  constexpr int kWidth = kVectors * kLanes;
  const float* const next_strip = &strip[size * kWidth];
  Recall<kVectors> recall;
  for (int k = 0; k < size; ++k) {
    MOTLEY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      recall.Add(*token, k, v, Load(&strip[k * kWidth + v * kLanes]));
    }
  }
  for (; token != end; ++token) {
    const Floats decay = Splat(token->decay);
    const bool is_draft = token->logged_delta != nullptr;
    Floats delta[kVectors];
    MOTLEY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const int at = first_value + v * kLanes;
      delta[v] = MulAdd(-decay, recall.of_key[v], Load(token->value + at)) *
                 token->beta;
      Store(MulAdd(decay, recall.of_query[v], delta[v] * token->key_dot_query),
            token->out + at);
      if (is_draft) Store(delta[v], token->logged_delta + at);
      recall.of_key[v] = recall.of_query[v] = Floats{};
    }
    float* const updated = is_draft ? spare : strip;
    if (token + 1 != end) {
      Change(token->decay, token->key, size, delta, strip, updated,
             [&](int k, int v, Floats m) { recall.Add(token[1], k, v, m); });
    } else if (!is_draft) {
      Change(token->decay, token->key, size, delta, strip, updated,
             [&](int k, int v, Floats /*memory*/) {
               if (v * kLanes % kLineFloats != 0) return;
               __builtin_prefetch(&next_strip[k * kWidth + v * kLanes], 1, 2);
             });
    }
    strip = updated;
  }
}

template <int kVectors>
void RunInStrips(const DeltaHead& head) {
  constexpr int kWidth = kVectors * kLanes;
  const int size = head.in->head_size;
  const Range rows = head.sequence.rows;
  Token tokens[kRunTokens];
  alignas(64) float spare[kMaxDeltaHeadSize * kWidth];
  for (int row = rows.begin; row < rows.end;) {
    // The first run is the short one, so that the last has all the drafts.
    const bool begins = row == rows.begin;
    const int count = (rows.end - row - 1) % kRunTokens + 1;
    for (int t = 0; t < count; ++t) Prepare(head, row++, tokens[t]);
    for (int first = 0; first < size; first += kWidth) {
      float* strip = &head.state[(head.head * size + first) * size];
      if (begins) ApplyAccepted<kVectors>(head, first, strip);
      UpdateStrip<kVectors>(tokens, tokens + count, size, first, strip, spare);
    }
  }
}

}  // namespace

void DeltaRule(const DeltaHead& head) {
  constexpr int kVectors = 4;
  if (head.in->head_size % (kVectors * kLanes) == 0) {
    RunInStrips<kVectors>(head);
  } else if constexpr (kDeltaHeadMultiple % kLanes == 0) {
    RunInStrips<1>(head);
  } else {
    avx2::Kernels().delta_rule(head);
  }
}

}  // namespace motley::cpu::MOTLEY_ISA
