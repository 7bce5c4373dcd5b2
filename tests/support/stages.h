// Runs steps of the tiny model without a coordinator.

#ifndef MOTLEY_TESTS_SUPPORT_STAGES_H_
#define MOTLEY_TESTS_SUPPORT_STAGES_H_

#include <algorithm>
#include <iterator>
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
    .step_rows = 300,
    .draft_rows = kMaxDrafts};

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

  absl::StatusOr<Logits> Run(const Step& step) {
    ASSIGN_OR_RETURN(const Stage::Output output, OutputOf(step));
    return LogitsOf(output);
  }

  absl::StatusOr<Stage::Output> OutputOf(Step step) {
    Stage::Output out;
    for (const auto& stage : stages_) {
      ASSIGN_OR_RETURN(out, stage->Run(step));
      step.activations = out.stream;
    }
    return out;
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

// So many drafts, of which the first `right` are.
struct Guess {
  int drafts = 0;
  int right = 0;
};

// Generates after a short prompt one token at a time, and then in another slot
// with a step for each guess. The two must be the same.
inline std::pair<Logits, Logits> WithoutAndWithDrafts(
    Stages& stages, const std::vector<Guess>& guesses) {
  constexpr int kPrompt = 3;
  Tokens tokens = {3, 1, 4};
  Logits plain;
  int count = 1;
  for (const Guess& guess : guesses) count += 1 + guess.right;
  for (int sent = 0; count > 0; --count) {
    Step step;
    const int end = static_cast<int>(tokens.size());
    Add(step, 0, tokens, {std::exchange(sent, end), end});
    const Stage::Output output = stages.OutputOf(step).value();
    tokens.push_back(output.results.front().tokens.front().token);
    std::ranges::copy(LogitsOf(output), std::back_inserter(plain));
  }

  Step prompt;
  Add(prompt, 1, tokens, {0, kPrompt}).output_rows = 1;
  Logits drafted = stages.Run(prompt).value();
  int sent = kPrompt;
  for (int accepted = 0; const auto [drafts, right] : guesses) {
    const int end = sent + 1 + drafts;
    Tokens guessed(tokens.begin(), tokens.begin() + sent + 1 + right);
    guessed.resize(end, (tokens[sent + 1 + right] + 1) % kTinyVocabulary);
    Step step;
    StepSequence& sequence = Add(step, 1, guessed, {sent, end});
    sequence.accepted_drafts = std::exchange(accepted, right);
    sequence.draft_rows = drafts;
    sequence.output_rows += drafts;
    std::ranges::copy(stages.Run(step).value(), std::back_inserter(drafted));
    sent += 1 + right;
  }
  return {plain, drafted};
}

}  // namespace motley

#endif  // MOTLEY_TESTS_SUPPORT_STAGES_H_
