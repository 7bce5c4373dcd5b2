#include "kernels/cpu/cpu_backend.h"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/pack.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/reference/reference_backend.h"

namespace motley {
namespace {

// Runs each primitive at once, on all threads. Host memory and the primitives
// that are too light to be worth vectorising come from the reference.
class CpuBackend final : public ReferenceBackend {
 public:
  CpuBackend(const cpu::KernelSet& kernels, int threads)
      : kernels_(kernels),
        pool_(threads),
        attention_(kernels, pool_),
        samplers_(threads) {}

  absl::string_view name() const override { return kernels_.name; }

  absl::StatusOr<Weights> LoadWeights(const WeightSource& source) override {
    const int64_t matrix_bytes =
        cpu::PackedMatrixBytes(source.type, source.rows(), source.cols);
    ASSIGN_OR_RETURN(std::byte * data,
                     Allocate(source.matrices * matrix_bytes));
    return LoadToLend(source, data);
  }

  absl::StatusOr<Weights> LoadToLend(const WeightSource& source,
                                     std::byte* zeroed) override {
    cpu::Pack(source, pool_, zeroed);
    return Weights{source.type, zeroed, source.matrices, source.rows(),
                   source.cols};
  }

  absl::Status ReserveWorkspace(const WorkBounds& bounds) override {
    const int64_t input_values = bounds.rows * bounds.input_values_per_row;
    ASSIGN_OR_RETURN(std::byte * workspace,
                     Allocate(cpu::MatMuls::WorkspaceBytes(input_values)));
    matmuls_ = std::make_unique<cpu::MatMuls>(kernels_, pool_, input_values,
                                              workspace);
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    pool_.Rest();
    return absl::OkStatus();
  }

  void RmsNorm(ConstMatrix in, const float* weight, float epsilon,
               Matrix out) override {
    ForEachRow(in.rows, in.cols, [&](int t) {
      kernels_.rms_norm(in.row(t), weight, in.cols, epsilon, out.row(t));
    });
  }

  void LayerNorm(ConstMatrix in, const float* weight, const float* bias,
                 float epsilon, Matrix out) override {
    pool_.ForRanges(in.rows, in.cols, [&](Range rows) {
      ReferenceBackend::LayerNorm(in.Rows(rows), weight, bias, epsilon,
                                  out.Rows(rows));
    });
  }

  void MatMul(ConstMatrix in,
              std::initializer_list<Product> products) override {
    matmuls_->Dense(in, products);
  }

  void AddBias(const float* bias, Matrix x) override {
    ForEachRow(x.rows, x.cols,
               [&](int t) { kernels_.blend(bias, 1, x.cols, 1, x.row(t)); });
  }

  void Gate(Activation activation, ConstMatrix gate, Matrix x) override {
    ForEachRow(x.rows, x.cols, [&](int t) {
      if (gate.cols == x.cols) {
        kernels_.gate(activation, gate.row(t), x.cols, x.row(t));
        return;
      }
      float factor = 1;
      kernels_.gate(activation, gate.row(t), 1, &factor);
      kernels_.blend(x.row(t), 0, x.cols, factor, x.row(t));
    });
  }

  void ComputeTurns(const Position* positions, const RotaryPair* pairs,
                    Matrix turns) override {
    pool_.ForRanges(turns.rows, turns.cols, [&](Range rows) {
      ReferenceBackend::ComputeTurns(positions + rows.begin, pairs,
                                     turns.Rows(rows));
    });
  }

  void Rotate(ConstMatrix turns, Pairing pairing, int head_size,
              Matrix x) override {
    pool_.ForRanges(x.rows, x.cols, [&](Range rows) {
      ReferenceBackend::Rotate(turns.Rows(rows), pairing, head_size,
                               x.Rows(rows));
    });
  }

  void StoreKv(const Batch& batch, ConstMatrix keys, ConstMatrix values,
               const KvCache& cache) override {
    attention_.Store(batch, keys, values, cache);
  }

  void Attend(const Batch& batch, ConstMatrix queries, const KvCache& cache,
              Matrix out) override {
    attention_.Attend(batch, queries, cache, out);
  }

  void Convolve(const Batch& batch, ConstMatrix in, ConstMatrix taps,
                Matrix states, Matrix out) override {
    for (const auto& s : std::span(batch.sequences, batch.sequence_count)) {
      const Matrix past = {states.row(s.slot), taps.rows - 1, in.cols};
      if (s.first_index == 0) std::fill_n(past.data, past.size(), 0);
      // The past rows followed by the sequence's own.
      const auto input = [&](int i) -> const float* {
        return i < past.rows ? past.row(s.accepted + i)
                             : in.row(s.rows.begin + i - past.rows);
      };
      ForEachRow(s.rows.size(), in.cols, [&](int t) {
        const float* window[kMaxConvTaps];
        for (int j = 0; j < taps.rows; ++j) window[j] = input(t + j);
        kernels_.convolve(window, taps, out.row(s.rows.begin + t));
      });
      for (int j = 0; j < past.rows + s.drafts; ++j) {
        std::copy_n(input(s.rows.size() - s.drafts + j), in.cols, past.row(j));
      }
    }
  }

  void DeltaRule(const Batch& batch, const DeltaInputs& in, Matrix states,
                 Matrix out) override {
    const int state_values = in.head_size * in.head_size;
    // Sequences vary fastest, so each thread's part has some of the long ones.
    pool_.ParallelFor(
        in.value_heads * batch.sequence_count, [&](int index, int /*thread*/) {
          const SequenceRows& s = batch.sequences[index % batch.sequence_count];
          const int head = index / batch.sequence_count;
          float* state = states.row(s.slot);
          if (s.first_index == 0) {
            std::fill_n(&state[head * state_values], state_values, 0);
          }
          kernels_.delta_rule({&in, head, s, state, out});
        });
  }

  void ChooseRoutes(ConstMatrix logits, Routes routes) override {
    pool_.ForRanges(logits.rows, logits.cols * routes.per_row, [&](Range rows) {
      ReferenceBackend::ChooseRoutes(logits.Rows(rows), routes.Rows(rows));
    });
  }

  void ExpertMatMul(ConstMatrix in, Routes routes,
                    std::initializer_list<Product> products) override {
    matmuls_->Routed(in, routes, products);
  }

  void AddRouted(ConstMatrix results, Routes routes, Matrix out) override {
    ForEachRow(out.rows, out.cols * routes.per_row, [&](int t) {
      for (int i = t * routes.per_row; i < (t + 1) * routes.per_row; ++i) {
        if (routes.data[i].expert == kElsewhere) continue;
        kernels_.blend(results.row(i), routes.data[i].weight, out.cols, 1,
                       out.row(t));
      }
    });
  }

  void Sample(Matrix logits, absl::Span<Draw> draws) override {
    pool_.ParallelFor(logits.rows, [&](int row, int thread) {
      DrawRow(samplers_[thread], logits, row, draws[row]);
    });
  }

 private:
  void Rest() override { pool_.Rest(); }

  template <typename Visitor>
  void ForEachRow(int rows, int cols, Visitor visit) {
    pool_.ForRanges(rows, cols, [&](Range range) {
      for (int t = range.begin; t < range.end; ++t) visit(t);
    });
  }

  const cpu::KernelSet& kernels_;
  cpu::ThreadPool pool_;
  cpu::Attention attention_;
  std::vector<Sampler> samplers_;  // One for each thread.
  std::unique_ptr<cpu::MatMuls> matmuls_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeCpuBackend(
    absl::string_view kernels, int threads) {
  if (kernels == "reference") return std::make_unique<ReferenceBackend>();
  std::string usable;
  for (const cpu::KernelSet* set : cpu::UsableKernelSets()) {
    if (kernels == "auto" || kernels == set->name) {
      return std::make_unique<CpuBackend>(*set, threads);
    }
    absl::StrAppend(&usable, set->name, ", ");
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("This CPU has no kernels named \"%s\". Pass --kernels "
                      "with auto, %sor reference.",
                      kernels, usable));
}

}  // namespace motley
