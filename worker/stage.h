#ifndef MOTLEY_WORKER_STAGE_H_
#define MOTLEY_WORKER_STAGE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/range.h"
#include "kernels/backend.h"
#include "kernels/peer_link.h"
#include "model/architectures/model_spec.h"
#include "model/architectures/share.h"
#include "transport/step.h"
#include "worker/capacity.h"
#include "worker/experts/loans.h"
#include "worker/loader.h"
#include "worker/sequence_cache.h"

namespace motley {

// A range of a model's layers on one backend, or that backend's share of them.
// One thread at a time may call.
class Stage {
 public:
  // Where a card has them, these take the place of the host's memory.
  struct PeerLinks {
    PeerLink* sums = nullptr;   // Of the group. Logits still cross its board.
    PeerLink* input = nullptr;  // Then steps come without activations.
    std::vector<PeerLink*> outputs;
    bool reach_all = false;  // Whether the host can do without the stream.
  };

  struct Setup {
    Range layers;
    Capacity capacity;
    absl::Span<std::byte> checkpoints;  // See SequenceCache.
    // A member of a group is given the model that TakeShare() leaves it. All
    // members run every step, at the same time.
    Role role;
    Group* group = nullptr;
    PeerLinks peers;
    Loans::Terms loans;
  };

  // Takes all the memory that any step will need. The backend, the checkpoints,
  // the group and the model's file must outlive the stage. `on_loaded` hears of
  // each tensor that is not needed any more.
  static absl::StatusOr<std::unique_ptr<Stage>> Load(
      Backend& backend, const ModelSpec& model, const Setup& setup,
      absl::FunctionRef<void(const WeightSource&)> on_loaded);

  bool is_last() const { return is_last_; }
  Loans::Totals loan_totals() const { return loans_.totals(); }

  // In host memory, and valid until the next step. Only a leader has any.
  struct Output {
    absl::Span<const float> stream;  // Of all rows, unless the stage is last.
    absl::Span<const Draw> draws;    // Of the output rows, if it is.
  };

  // A step that is beyond the capacity is refused and changes nothing.
  absl::StatusOr<Output> Run(const Step& step);

 private:
  // All that decides which primitives a step enqueues. The rest of a step is
  // data on the device.
  struct Shape {
    bool operator==(const Shape&) const = default;

    int rows = 0;
    int sequences = 0;
    int outputs = 0;
  };

  Stage(Backend& backend, const ModelSpec& model, const Setup& setup,
        Loader& loader);

  absl::Status Check(const Step& step) const;
  absl::Span<const float> Embed(const Step& step);
  Shape UploadInputs(const Step& step);
  void Compute(Shape shape) const;
  void AddUp(Matrix own, bool has_part, Matrix stream) const;
  absl::Span<const float> PassOn(ConstMatrix stream);
  void ComputeLogits(ConstMatrix stream, int outputs, Scratch scratch) const;
  Shape DecodeShape(int rows) const {
    return {rows, rows, is_last() ? rows : 0};
  }

  Backend& backend_;
  const Capacity capacity_;
  const Role role_;
  const PeerLinks peers_;
  const bool is_first_;
  const bool is_last_;
  const WeightSource embedding_;  // Stays in the file.
  const float norm_epsilon_;
  const int rotary_pairs_;

  // On the device.
  SequenceCache cache_;
  const RotaryPair* rotary_;
  Position* positions_;
  absl::Span<float> scratch_;  // Starts with the residual stream.
  Loans loans_;
  std::vector<Loans::Forms> layers_;  // Two a block.
  float* own_sum_ = nullptr;  // In a group. It is 0 between half layers.
  const float* head_norm_ = nullptr;
  Weights head_;
  int32_t* output_rows_ = nullptr;
  float* logits_ = nullptr;      // If it leads.
  float* own_logits_ = nullptr;  // If the head is split.
  // Entry i is Compute() for i + 1 sequences that each generate a token.
  std::vector<std::unique_ptr<Recording>> decode_steps_;

  // The host's side of each step's copies.
  std::vector<float> host_input_;
  std::vector<Position> host_positions_;
  std::vector<int32_t> host_output_rows_;
  std::vector<float> host_output_;
  std::vector<Draw> draws_;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_STAGE_H_
