#ifndef MOTLEY_KERNELS_BACKEND_H_
#define MOTLEY_KERNELS_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "kernels/ferry.h"
#include "kernels/group.h"
#include "kernels/half_layer.h"
#include "kernels/operands.h"
#include "kernels/sampling.h"
#include "kernels/scratch.h"
#include "kernels/weight_source.h"

namespace motley {

// One token to choose. See Sampler, which defines the choice.
struct Draw {
  const SamplerSettings* settings = nullptr;
  absl::Span<const int32_t> recent_tokens;
  int position = 0;
  absl::Span<const uint32_t> mask;
  absl::StatusOr<SampledToken> result = absl::UnknownError("not drawn");
};

// Primitives that a backend has taken down, to enqueue them again at less cost.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void Replay() = 0;
};

// One device's memory, and the primitives that layers are written in. One
// thread at a time may call.
//
// Primitives only enqueue. They run in order, some time before Finish()
// returns, and their failures surface there. Host code never touches device
// memory but through Upload() and Download().
//
// What a primitive computes for a row depends on that row and its sequence's
// cache alone, to the last bit: not on the other rows, their number, or the
// number of threads. On a card that holds among steps of up to kDecodeRows
// rows; longer ones agree within rounding. A NaN in an input reaches the
// output.
class Backend {
 public:
  virtual ~Backend() = default;

  // Names the kernels in use, such as "avx2".
  virtual absl::string_view name() const = 0;

  // --- Loading. Memory stays taken until the backend is destroyed. ---

  // Returns zeroed memory, aligned for any operand.
  virtual absl::StatusOr<std::byte*> Allocate(int64_t bytes) = 0;

  // Copies `source` to the device, which need not stay valid afterwards.
  virtual absl::StatusOr<Weights> LoadWeights(const WeightSource& source) = 0;

  // As LoadWeights(), into the caller's memory, from which a Ferry can take
  // them. Only the CPU's own kernels can.
  virtual absl::StatusOr<Weights> LoadToLend(const WeightSource& /*source*/,
                                             std::byte* /*zeroed*/) {
    return absl::UnimplementedError("these kernels cannot lend experts");
  }

  // Takes memory for the docks. The result must not outlive the backend. Only a
  // card has one.
  virtual absl::StatusOr<std::unique_ptr<Ferry>> MakeFerry(
      int64_t /*dock_bytes*/) {
    return absl::UnimplementedError("these kernels cannot borrow experts");
  }

  // Takes what the primitives need for themselves. Call it once, before
  // anything else.
  virtual absl::Status ReserveWorkspace(const WorkBounds& bounds) = 0;

  // Makes the backend a member of `group`, which must outlive it. At most once.
  virtual absl::Status Join(Group& group) = 0;

  // Says that large copies will go to and from `host`, which must stay mapped
  // until the backend is destroyed. It is only a hint.
  virtual void Pin(absl::Span<std::byte> /*host*/) {}

  // Takes down what `enqueue` enqueues, without running it. That may not
  // include Upload(), Download(), Sample() or Finish(). Gives null, and does
  // not call `enqueue`, if replaying would gain nothing. Failures surface in
  // Finish().
  virtual std::unique_ptr<Recording> Record(
      absl::FunctionRef<void()> /*enqueue*/) {
    return nullptr;
  }

  // --- Moving data. The host's side must stay as it is until Finish(). ---

  virtual void Upload(const void* host, int64_t bytes, void* device) = 0;
  virtual void Download(const void* device, int64_t bytes, void* host) = 0;

  // out[i] = in[rows[i]].
  virtual void GatherRows(ConstMatrix in, const int32_t* rows, Matrix out) = 0;

  virtual void Clear(Matrix x) = 0;

  // Waits for all that was enqueued.
  virtual absl::Status Finish() = 0;

  // --- Row by row. ---

  // out = weight * in / sqrt(mean(in^2) + epsilon). `out` may be `in`.
  virtual void RmsNorm(ConstMatrix in, const float* weight, float epsilon,
                       Matrix out) = 0;

  // RmsNorm() of `in` less its mean, plus `bias`.
  virtual void LayerNorm(ConstMatrix in, const float* weight, const float* bias,
                         float epsilon, Matrix out) = 0;

  // For each product, out = weights * in. Weights of no rows are passed over.
  virtual void MatMul(ConstMatrix in,
                      std::initializer_list<Product> products) = 0;

  virtual void AddBias(const float* bias, Matrix x) = 0;

  // x *= activation(gate). `gate` is as wide as `x`, or one value a row. It
  // may be `x`.
  virtual void Gate(Activation activation, ConstMatrix gate, Matrix x) = 0;

  // --- Attention. ---

  // Writes a cosine and a sine for each pair: `turns` is [rows, 2 * pairs].
  virtual void ComputeTurns(const Position* positions, const RotaryPair* pairs,
                            Matrix turns) = 0;

  // Turns the leading pairs of every head of `x`.
  virtual void Rotate(ConstMatrix turns, Pairing pairing, int head_size,
                      Matrix x) = 0;

  virtual void StoreKv(const Batch& batch, ConstMatrix keys, ConstMatrix values,
                       const KvCache& cache) = 0;

  // Each head of each row attends to its sequence up to and including itself.
  // Neighbouring query heads share a head of the cache.
  virtual void Attend(const Batch& batch, ConstMatrix queries,
                      const KvCache& cache, Matrix out) = 0;

  // --- The gated delta net. A slot's state is its row of `states`. ---

  // out = silu(the sum over j of taps[j] * in[t - (taps.rows - 1) + j]). The
  // state holds the inputs from before the step: [taps.rows - 1, in.cols].
  // Those of drafts follow it, as its log.
  virtual void Convolve(const Batch& batch, ConstMatrix in, ConstMatrix taps,
                        Matrix states, Matrix out) = 0;

  // Runs the delta rule over each sequence's rows. The state holds head_size^2
  // values for each value head, in the backend's own order, and then the logs
  // of drafts.
  virtual void DeltaRule(const Batch& batch, const DeltaInputs& in,
                         Matrix states, Matrix out) = 0;

  // --- Experts. ---

  // Keeps each row's likeliest experts, with weights that add up to 1.
  virtual void ChooseRoutes(ConstMatrix logits, Routes routes) = 0;

  // Copies routes to `out`, which may be `in`, with expert e replaced by
  // places[e]. Unless `uses` is null, each route adds 1 to uses[e].
  virtual void PlaceRoutes(Routes in, const int32_t* places, int32_t* uses,
                           Routes out) = 0;

  // As MatMul(), with each route taking its own expert's matrix. An output has
  // a row for each route; `in` has that too, or one for each row of `routes`.
  // This and AddRouted() pass over routes that go kElsewhere. Their rows of
  // input may be garbage; their rows of output stay as they are, or become 0
  // in a step of up to kDecodeRows.
  virtual void ExpertMatMul(ConstMatrix in, Routes routes,
                            std::initializer_list<Product> products) = 0;

  // Adds to each row of `out` its routes' rows of `results`, weighted.
  virtual void AddRouted(ConstMatrix results, Routes routes, Matrix out) = 0;

  // --- Between the members of a group. ---

  // Adds all members' contributions to `sum`, in the members' order, so that
  // each gets the same bits. The own part is cleared as it is added. All
  // members call it equally often; one that does not want the sum passes an
  // empty one.
  virtual void Combine(const Contribution& own, Matrix sum) = 0;

  // --- Larger pieces. ---

  // Adds the layer's result for the rows `in` to `out`, which may be `in`, by
  // other means than the primitives above, or declines and returns false.
  virtual bool RunFused(const Pass& /*pass*/, const HalfLayer& /*layer*/,
                        ConstMatrix /*in*/, Matrix /*out*/,
                        Scratch /*scratch*/) {
    return false;
  }

  // Draws from each row of `logits`, which it may overwrite. The draws are in
  // host memory, and have their results once Finish() has succeeded.
  virtual void Sample(Matrix logits, absl::Span<Draw> draws) = 0;
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_BACKEND_H_
