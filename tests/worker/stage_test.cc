#include "worker/stage.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/cpu/cpu_backend.h"
#include "model/architectures/footprint.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"

namespace motley {
namespace {

using Tokens = std::vector<int32_t>;
using Logits = std::vector<float>;

constexpr int kSlotPages = 10;
constexpr Capacity kCapacity = {.slots = 3,
                                .pages = 3 * kSlotPages,
                                .checkpoints = 2,
                                .sequence_tokens = kSlotPages * kPageTokens,
                                .step_rows = 300};

// The stages of a model, in one process.
class Stages {
 public:
  Stages(const ModelSpec& model, const std::vector<int>& ends, int threads) {
    int begin = 0;
    for (const int end : ends) {
      const Range layers = {std::exchange(begin, end), end};
      backends_.push_back(MakeCpuBackend("auto", threads).value());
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
    Logits logits(out.draws.size() * kTinyVocabulary);
    for (size_t row = 0; row < out.draws.size(); ++row) {
      for (const auto [token, logprob] : out.draws[row].result.value().top) {
        logits[row * kTinyVocabulary + token] = logprob;
      }
    }
    return logits;
  }

 private:
  std::vector<std::unique_ptr<Backend>> backends_;
  std::vector<std::vector<std::byte>> checkpoints_;
  std::vector<std::unique_ptr<Stage>> stages_;
};

// Adds some of `tokens` to `step`, with an output if they are the last.
StepSequence& Add(Step& step, int slot, const Tokens& tokens, Range part) {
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

class StageTest : public testing::Test {
 protected:
  Tokens RandomTokens(int count) {
    Tokens tokens(count);
    for (int32_t& token : tokens) token = Below(kTinyVocabulary);
    return tokens;
  }
  int Below(int limit) { return static_cast<int>(random_() % limit); }

  static Step Whole(const Tokens& tokens) {
    Step step;
    Add(step, 0, tokens, {0, static_cast<int>(tokens.size())});
    return step;
  }

  std::mt19937 random_;
  const GgufFile file_ = WriteAndOpen(TinyModel()).value();
  const ModelSpec model_ = ReadModelSpec(file_).value();
  Stages one_{model_, {kTinyLayers}, 1};
};

TEST_F(StageTest, LogitsAreTheSameBitsWhateverTheSplitThreadsChunksAndBatch) {
  const Tokens tokens = RandomTokens(kCapacity.step_rows);
  const Logits want = one_.Run(Whole(tokens)).value();
  ASSERT_EQ(want.size(), kTinyVocabulary);
  Tokens changed = tokens;
  changed[0] = (changed[0] + 1) % kTinyVocabulary;
  ASSERT_NE(one_.Run(Whole(changed)).value(), want);

  const struct {
    std::vector<int> ends;
    int threads, longest_chunk;
  } cases[] = {{{4}, 3, 1}, {{1, 4}, 2, 9}, {{1, 2, 3, 4}, 1, 150}};
  for (const auto& c : cases) {
    Stages stages(model_, c.ends, c.threads);
    Logits got;
    for (int sent = 0; sent < kCapacity.step_rows;) {
      // A short stranger comes first in each step, and so does its output.
      Step step = Whole(RandomTokens(1 + Below(5)));
      const int end =
          std::min(sent + 1 + Below(c.longest_chunk), kCapacity.step_rows);
      Add(step, 2, tokens, {std::exchange(sent, end), end});
      got = stages.Run(step).value();
    }
    EXPECT_EQ(Logits(got.begin() + kTinyVocabulary, got.end()), want)
        << c.ends.size() << " stages";
  }
}

TEST_F(StageTest, AnotherSlotResumesFromSharedPagesAndACheckpoint) {
  const Tokens tokens = RandomTokens(50);
  const Logits want = one_.Run(Whole(tokens)).value();
  Stages stages(model_, {2, 4}, 1);
  Step save;
  Add(save, 0, tokens, {0, kPageTokens}).save_checkpoint = 1;
  ASSERT_OK(stages.Run(save));

  Step resume;
  StepSequence& sequence = Add(resume, 1, tokens, {kPageTokens, 50});
  sequence.pages[0] = 0;
  EXPECT_NE(stages.Run(resume).value(), want);
  sequence.restore_checkpoint = 1;
  EXPECT_EQ(stages.Run(resume).value(), want);
}

TEST_F(StageTest, AnEmbeddedRowStandsInForItsToken) {
  const Tokens tokens = RandomTokens(5);
  Step step = Whole(tokens);
  const Logits want = one_.Run(step).value();
  std::vector<float> row(kTinyWidth);
  Dequantize(model_.embedding.type, model_.embedding.row(0, tokens[3]), row);
  step.rows[3].token = kEmbeddedRow;
  step.activations = row;
  EXPECT_EQ(one_.Run(step).value(), want);
  step.rows[3].position.axes[2] = 9;
  EXPECT_NE(one_.Run(step).value(), want);
}

TEST_F(StageTest, RefusesStepsBeyondItsCapacity) {
  const std::function<void(Step&)> damages[] = {
      [](Step& s) { s.sequences[0].slot = kCapacity.slots; },
      [](Step& s) { s.sequences[0].pages[1] = kCapacity.pages; },
      [](Step& s) { s.sequences[0].first_page = 1; },
      [](Step& s) { s.sequences[0].first_index = kCapacity.sequence_tokens; },
      [](Step& s) { s.sequences[0].save_checkpoint = kCapacity.checkpoints; },
      [](Step& s) { s.sequences[0].output_rows = 2; },
      [](Step& s) { s.sequences[0].draft_rows = 1; },
      [](Step& s) { s.rows[0].token = kTinyVocabulary; },
      [](Step& s) { s.rows[0].token = kEmbeddedRow; },
      [](Step& s) { s.rows.pop_back(); },
  };
  for (const auto& damage : damages) {
    Step step = Whole({1, 2, 3});
    damage(step);
    EXPECT_FALSE(one_.Run(step).ok()) << "case " << &damage - damages;
  }
}

}  // namespace
}  // namespace motley
