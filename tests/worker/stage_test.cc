#include "worker/stage.h"

#include <algorithm>
#include <functional>
#include <random>
#include <vector>

#include "kernels/cpu/cpu_backend.h"
#include "tests/support/stages.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"

namespace motley {
namespace {

Stages OnCpus(const ModelSpec& model, const std::vector<int>& ends,
              int threads) {
  return {model, ends,
          [&](Range) { return MakeCpuBackend("auto", threads).value(); }};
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
  Stages one_ = OnCpus(model_, {kTinyLayers}, 1);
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
    Stages stages = OnCpus(model_, c.ends, c.threads);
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
  Stages stages = OnCpus(model_, {2, 4}, 1);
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

TEST_F(StageTest, DraftsChangeNoBitWhetherRightOrWrong) {
  std::vector<Guess> guesses(20);
  for (Guess& guess : guesses) {
    guess.drafts = Below(kMaxDrafts + 1);
    guess.right = Below(guess.drafts + 1);
  }
  for (const char* kernels : {"auto", "reference"}) {
    Stages stages(model_, {1, kTinyLayers},
                  [&](Range) { return MakeCpuBackend(kernels, 1).value(); });
    const auto [plain, drafted] = WithoutAndWithDrafts(stages, guesses);
    EXPECT_EQ(drafted, plain) << kernels;
  }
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
      [](Step& s) { s.sequences[0].accepted_drafts = kMaxDrafts + 1; },
      [](Step& s) { s.sequences[0].wanted_drafts = kMaxDrafts + 1; },
      [](Step& s) { s.sequences[0].readout_rows = 1; },
      [](Step& s) { s.rows[0].token = kTinyVocabulary; },
      [](Step& s) { s.rows[0].token = kEmbeddedRow; },
      [](Step& s) { s.rows.pop_back(); },
      [](Step& s) { s.copies = {{.host_page = kCapacity.host_pages}}; },
  };
  for (const auto& damage : damages) {
    Step step = Whole({1, 2, 3});
    damage(step);
    EXPECT_FALSE(one_.Run(step).ok()) << "case " << &damage - damages;
  }
}

}  // namespace
}  // namespace motley
