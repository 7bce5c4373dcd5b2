#ifndef MOTLEY_WORKER_HEAD_H_
#define MOTLEY_WORKER_HEAD_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/backend.h"
#include "model/architectures/model_spec.h"
#include "model/architectures/share.h"
#include "transport/step.h"
#include "worker/capacity.h"
#include "worker/loader.h"

namespace motley {

// The end of the last stage, or one member's share of it: from the residual
// stream to logits, and on the leader from those to a step's results.
class Head {
 public:
  Head(Backend& backend, const ModelSpec& model, const Capacity& capacity,
       const Role& role, Loader& loader);

  // How many of the step's rows need logits, and the most that may.
  static int RowsOf(const Step& step);
  static int MostRows(const Capacity& capacity);

  bool has_tokens() const { return weights_.rows > 0; }

  // Uploads which rows those are.
  void BeginStep(const Step& step);
  // Enqueues their logits. It can be recorded.
  void Compute(ConstMatrix stream, int rows, Scratch scratch) const;

  // Only for the leader. The first enqueues the draws and the readouts, and may
  // overwrite the stream. The second comes when the backend has finished.
  void Read(const Step& step, Matrix stream,
            std::vector<SequenceResult>& results);
  void Collect(const Step& step, absl::Span<SequenceResult> results) const;

  // The norm that comes before the weights. `out` may be `in`.
  void Norm(ConstMatrix in, Matrix out) const;

  // Enqueues the logits of so many normed rows, which only the leader has and
  // only the leader gets. All members must call it. `normed` is overwritten.
  Matrix ComputeForLeader(Matrix normed, int rows, Scratch scratch) const;

 private:
  Matrix logits(int rows) const {
    return {logits_, role_.leads ? rows : 0, vocabulary_};
  }
  void ListDraws(const Step& step);
  void Project(ConstMatrix normed) const;

  Backend& backend_;
  const Role role_;
  const int width_;
  const int vocabulary_;
  const float norm_epsilon_;

  // On the device. Rows that are sampled come before those that are read out.
  const float* norm_;
  Weights weights_;
  int32_t* rows_ = nullptr;
  float* logits_ = nullptr;      // If it leads.
  float* own_logits_ = nullptr;  // If the head is split.

  std::vector<int32_t> host_rows_;
  std::vector<Draw> draws_;
  std::vector<uint32_t> masks_;  // Of those draws.
};

// The draw after the sequence's output row of that number, without its mask.
Draw DrawOf(const StepSequence& sequence, int output);

}  // namespace motley

#endif  // MOTLEY_WORKER_HEAD_H_
