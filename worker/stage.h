#ifndef MOTLEY_WORKER_STAGE_H_
#define MOTLEY_WORKER_STAGE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "base/range.h"
#include "kernels/backend.h"
#include "kernels/peer_link.h"
#include "model/architectures/model_spec.h"
#include "model/architectures/share.h"
#include "transport/step.h"
#include "worker/capacity.h"
#include "worker/drafter.h"
#include "worker/experts/loans.h"
#include "worker/head.h"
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
    absl::Span<std::byte> checkpoints;  // And host pages: see SequenceCache.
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

  bool is_last() const { return head_.has_value(); }
  Loans::Totals loan_totals() const { return loans_.totals(); }

  // Only a leader has any. The stream is in host memory, and valid until the
  // next step.
  struct Output {
    absl::Span<const float> stream;  // Of all rows, unless the stage is last.
    std::vector<SequenceResult> results;  // If it is.
    absl::Duration drafting_time;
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
  absl::Status Conclude(const Step& step, Output& output);
  void RecordShortSteps();

  Backend& backend_;
  const Capacity capacity_;
  const Role role_;
  const PeerLinks peers_;
  const bool is_first_;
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
  std::optional<Head> head_;
  std::optional<Drafter> drafter_;
  // Compute() for the commonest shapes.
  std::vector<std::pair<Shape, std::unique_ptr<Recording>>> recordings_;

  // The host's side of each step's copies.
  std::vector<float> host_input_;
  std::vector<Position> host_positions_;
  std::vector<float> host_output_;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_STAGE_H_
