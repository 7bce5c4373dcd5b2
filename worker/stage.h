#ifndef MOTLEY_WORKER_STAGE_H_
#define MOTLEY_WORKER_STAGE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "base/range.h"
#include "kernels/backend.h"
#include "model/architectures/model_spec.h"
#include "transport/step.h"
#include "worker/capacity.h"
#include "worker/layers/half_layer.h"
#include "worker/sequence_cache.h"

namespace motley {

// A range of a model's layers on one backend. One thread at a time may call.
class Stage {
 public:
  struct Setup {
    Range layers;
    Capacity capacity;
    absl::Span<std::byte> checkpoints;  // See SequenceCache.
  };

  // Takes all the memory that any step will need. The backend, the checkpoints
  // and the model's file must outlive the stage. `on_loaded` hears of each
  // tensor that is not needed any more.
  static absl::StatusOr<std::unique_ptr<Stage>> Load(
      Backend& backend, const ModelSpec& model, const Setup& setup,
      absl::FunctionRef<void(const WeightSource&)> on_loaded);

  bool is_last() const { return head_.rows > 0; }

  // Returns, in host memory and valid until the next call, the residual stream
  // of all rows, or on the last stage the logits of the output rows. A step
  // that is beyond the capacity is refused and changes nothing.
  absl::StatusOr<ConstMatrix> Run(const Step& step);

 private:
  struct NormedLayer {
    const float* norm;
    std::unique_ptr<HalfLayer> layer;
  };

  Stage(Backend& backend, const ModelSpec& model, const Setup& setup,
        Loader& loader);

  absl::Status Check(const Step& step) const;
  absl::Span<const float> Embed(const Step& step);
  void UploadPositions(const Step& step);
  ConstMatrix ComputeLogits(const Step& step, ConstMatrix stream,
                            Scratch scratch);

  Backend& backend_;
  const Capacity capacity_;
  const bool is_first_;
  const WeightSource embedding_;  // Stays in the file.
  const float norm_epsilon_;
  const int rotary_pairs_;

  // On the device.
  SequenceCache cache_;
  const RotaryPair* rotary_;
  Position* positions_;
  absl::Span<float> scratch_;
  std::vector<NormedLayer> layers_;
  const float* head_norm_ = nullptr;
  Weights head_;
  int32_t* output_rows_ = nullptr;
  float* logits_ = nullptr;

  // The host's side of each step's copies.
  std::vector<float> host_input_;
  std::vector<Position> host_positions_;
  std::vector<int32_t> host_output_rows_;
  std::vector<float> host_output_;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_STAGE_H_
