// The reference's gated delta net.

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "base/progress.h"
#include "kernels/reference/reference_backend.h"
#include "kernels/reference/scalar_math.h"

namespace motley {
namespace {

using reference::Dot;

void Normalise(const float* x, int size, double epsilon, float* unit) {
  const double length = std::max(std::sqrt(Dot(x, x, size)), epsilon);
  for (int i = 0; i < size; ++i) unit[i] = static_cast<float>(x[i] / length);
}

// A memory has a row of key weights for each value.
void Apply(const DeltaChange& change, Matrix memory) {
  for (int i = 0; i < memory.rows; ++i) {
    for (int j = 0; j < memory.cols; ++j) {
      memory.row(i)[j] =
          static_cast<float>(double{*change.decay} * memory.row(i)[j] +
                             double{change.delta[i]} * change.key[j]);
    }
  }
}

// Runs one row of value head n, and leaves in `change` what that did.
void Advance(const DeltaInputs& in, int row, int n, const DeltaChange& change,
             Matrix memory, float* out) {
  const int size = in.head_size;
  const ConstMatrix heads = in.qkv.Rows({row, row + 1}).WithCols(size);
  const int m = in.KeyHeadOf(n);
  std::vector<float> q(size);
  Normalise(heads.row(m), size, in.epsilon, q.data());
  Normalise(heads.row(in.key_heads + m), size, in.epsilon, change.key);
  const float* v = heads.row(2 * in.key_heads + n);
  const double beta = reference::Sigmoid(in.beta.row(row)[n]);
  const double alpha = in.alpha.row(row)[n] + in.alpha_bias[n];
  *change.decay = static_cast<float>(
      std::exp(in.decay_rate[n] * reference::Softplus(alpha)));
  for (int i = 0; i < size; ++i) {
    change.delta[i] = static_cast<float>(
        beta * (v[i] - *change.decay * Dot(memory.row(i), change.key, size)));
  }
  Apply(change, memory);
  for (int i = 0; i < size; ++i) {
    out[i] = static_cast<float>(Dot(memory.row(i), q.data(), size) /
                                std::sqrt(size));
  }
  NoteProgress();
}

}  // namespace

void ReferenceBackend::Convolve(const Batch& batch, ConstMatrix in,
                                ConstMatrix taps, Matrix states, Matrix out) {
  const int past = taps.rows - 1;
  for (const auto& s : std::span(batch.sequences, batch.sequence_count)) {
    const Matrix kept = {states.row(s.slot), past + s.drafts, in.cols};
    for (int c = 0; c < in.cols; ++c) {
      std::vector<float> inputs(past);
      for (int j = 0; j < past && s.first_index > 0; ++j) {
        inputs[j] = kept.row(s.accepted + j)[c];
      }
      for (int row = s.rows.begin; row < s.rows.end; ++row) {
        inputs.push_back(in.row(row)[c]);
        double sum = 0;
        for (int j = 0; j < taps.rows; ++j) {
          sum += double{taps.row(j)[c]} * inputs[row - s.rows.begin + j];
        }
        out.row(row)[c] = static_cast<float>(reference::Silu(sum));
      }
      for (int j = 0; j < kept.rows; ++j) {
        kept.row(j)[c] = inputs[inputs.size() - kept.rows + j];
      }
    }
  }
}

void ReferenceBackend::DeltaRule(const Batch& batch, const DeltaInputs& in,
                                 Matrix states, Matrix out) {
  const int size = in.head_size;
  std::vector<float> key(size);
  std::vector<float> delta(size);
  float decay = 0;
  for (const auto& s : std::span(batch.sequences, batch.sequence_count)) {
    float* state = states.row(s.slot);
    for (int n = 0; n < in.value_heads; ++n) {
      const auto result = [&](int row) { return &out.row(row)[n * size]; };
      const Matrix memory = {&state[n * size * size], size, size};
      if (s.first_index == 0) std::fill_n(memory.data, memory.size(), 0);
      for (int draft = 0; draft < s.accepted; ++draft) {
        Apply(in.Logged(state, s.log, draft, n), memory);
      }
      for (int row = s.rows.begin; row < s.first_draft(); ++row) {
        Advance(in, row, n, {key.data(), delta.data(), &decay}, memory,
                result(row));
      }
      std::vector<float> copy(memory.data, memory.data + memory.size());
      for (int draft = 0; draft < s.drafts; ++draft) {
        const int row = s.first_draft() + draft;
        Advance(in, row, n, in.Logged(state, 1 - s.log, draft, n),
                {copy.data(), size, size}, result(row));
      }
    }
  }
}

}  // namespace motley
