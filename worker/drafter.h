#ifndef MOTLEY_WORKER_DRAFTER_H_
#define MOTLEY_WORKER_DRAFTER_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/backend.h"
#include "model/architectures/model_spec.h"
#include "transport/step.h"
#include "worker/head.h"
#include "worker/loader.h"
#include "worker/sequence_cache.h"

namespace motley {

// The model's multi-token-prediction block, on the last stage's leader.
//
// Its row at index i joins token i to the model's hidden vector from i - 1, and
// predicts token i + 1. So its cache is in the model's own pages, and a page
// still depends on no later token. Each sequence's last hidden vector is part
// of its recurrent state.
class Drafter {
 public:
  // All that it is given must outlive it, but for the specs and the loader.
  // `rotary` is on the device.
  Drafter(Backend& backend, const ModelSpec& model, const DrafterSpec& spec,
          const Capacity& capacity, const RotaryPair* rotary, const Head& head,
          SequenceCache& cache, Loader& loader);

  // Uploads what Absorb() needs to know of a step.
  void BeginStep(const Step& step);
  // Enqueues the cache's entries for the step's rows, whose last layer has left
  // `stream`. That takes neither attention nor the feed-forward, so it is cheap
  // when no drafts are wanted. It can be recorded.
  void Absorb(const Pass& pass, ConstMatrix stream, Scratch scratch) const;

  // Adds the wanted drafts to the step's results. Each goes through the host,
  // which has the embeddings.
  absl::Status Draft(const Step& step, absl::Span<SequenceResult> results,
                     Scratch scratch);
  // Meanwhile, each other member of a split head does this.
  static void Assist(const Head& head, const Step& step, Scratch scratch);

 private:
  // A sequence that is being drafted for.
  struct Thread {
    const StepSequence* sequence = nullptr;
    SequenceResult* result = nullptr;
    SamplerSettings sampler;
    std::vector<int32_t> recent_tokens;
    int hidden_vector = 0;  // Among `vectors_`.
    // Of the last token that the model drew.
    int index = 0;
    int position = 0;
  };

  // `vectors_` has these runs, after one vector for each slot.
  int zeros() const { return capacity_.slots; }
  int first_hidden() const { return zeros() + 1; }
  int first_embedding() const { return first_hidden() + capacity_.step_rows; }
  Matrix Vectors(int first, int count) const {
    return vectors_.Rows({first, first + count});
  }

  void AddRow(int32_t token, int hidden_vector);
  void UploadRows();
  Matrix Join(int rows, Scratch& scratch) const;
  std::vector<Thread> KeepHidden(const Step& step,
                                 absl::Span<SequenceResult> results);
  absl::Status RunRound(int round, absl::Span<Thread> threads, Scratch scratch);

  Backend& backend_;
  const Head& head_;
  SequenceCache& cache_;
  const Capacity capacity_;
  const WeightSource embedding_;  // Stays in the file.
  const float norm_epsilon_;
  const int rotary_pairs_;

  // On the device.
  const RotaryPair* rotary_;
  const float* embedding_norm_;
  const float* hidden_norm_;
  const float* head_norm_;
  Weights projection_;
  std::array<std::optional<HalfLayer>, 2> block_;
  Matrix vectors_;  // Hidden ones are kept normed.
  int32_t* pairs_;  // For each row, which two of them it joins.
  int32_t* kept_;   // For each sequence, the one that it keeps.
  Position* positions_;

  // The host's side of each copy.
  std::vector<float> host_embeddings_;
  std::vector<int32_t> host_pairs_;
  std::vector<int32_t> host_kept_;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_DRAFTER_H_
