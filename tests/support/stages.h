// Runs steps of the tiny model without a coordinator.

#ifndef MOTLEY_TESTS_SUPPORT_STAGES_H_
#define MOTLEY_TESTS_SUPPORT_STAGES_H_

#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "base/status.h"
#include "model/architectures/footprint.h"
#include "tests/support/tiny_model.h"
#include "worker/stage.h"

namespace motley {

using Tokens = std::vector<int32_t>;
using Logits = std::vector<float>;  // As log-probabilities.

inline constexpr int kSlotPages = 10;
inline constexpr Capacity kCapacity = {
    .slots = 3,
    .pages = 3 * kSlotPages,
    .checkpoints = 2,
    .sequence_tokens = kSlotPages * kPageTokens,
    .step_rows = 300};

inline Logits LogitsOf(const Stage::Output& output) {
  Logits logits;
  for (const SequenceResult& result : output.results) {
    CHECK_EQ(result.error, "");
    for (const SampledToken& sampled : result.tokens) {
      const size_t first = logits.size();
      logits.resize(first + kTinyVocabulary);
      for (const auto [token, logprob] : sampled.top) {
        logits[first + token] = logprob;
      }
    }
  }
  return logits;
}

// The stages of a model, in one process.
class Stages {
 public:
  Stages(
      const ModelSpec& model, const std::vector<int>& ends,
      absl::FunctionRef<std::unique_ptr<Backend>(Range layers)> make_backend) {
    int begin = 0;
    for (const int end : ends) {
      const Range layers = {std::exchange(begin, end), end};
      backends_.push_back(make_backend(layers));
      checkpoints_.emplace_back(FootprintOf(model, layers).state_bytes *
                                kCapacity.checkpoints);
      stages_.push_back(
          Stage::Load(*backends_.back(), model,
                      {layers, kCapacity, absl::MakeSpan(checkpoints_.back())},
                      [](const WeightSource&) {})
              .value());
    }
  }

  absl::StatusOr<Logits> Run(Step step) {
    Stage::Output out;
    for (const auto& stage : stages_) {
      ASSIGN_OR_RETURN(out, stage->Run(step));
      step.activations = out.stream;
    }
    return LogitsOf(out);
  }

 private:
  std::vector<std::vector<std::byte>> checkpoints_;
  std::vector<std::unique_ptr<Backend>> backends_;
  std::vector<std::unique_ptr<Stage>> stages_;
};

// Adds some of `tokens` to `step`, with an output if they are the last.
inline StepSequence& Add(Step& step, int slot, const Tokens& tokens,
                         Range part) {
  Tokens pages(kSlotPages);
  std::iota(pages.begin(), pages.end(), slot * kSlotPages);
  for (int i = part.begin; i < part.end; ++i) {
    step.rows.push_back({tokens[i], {{i, i, i}}});
  }
  return step.sequences.emplace_back(StepSequence{
      .slot = slot,
      .pages = pages,
      .first_index = part.begin,
      .rows = part.size(),
      .output_rows = part.end == std::ssize(tokens) ? 1 : 0,
      .sampler = {.logprobs = true, .top_logprobs = kTinyVocabulary}});
}

}  // namespace motley

#endif  // MOTLEY_TESTS_SUPPORT_STAGES_H_
