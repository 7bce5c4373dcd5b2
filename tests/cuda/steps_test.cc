// Whole steps of the tiny model on virtual cards, which count what they do.

#include "kernels/card_memory.h"
#include "kernels/cuda/cuda_backend.h"
#include "tests/support/stages.h"
#include "tests/support/status_matchers.h"
#include "tests/virtual_gpu/virtual_gpu.h"

namespace motley {
namespace {

class StepsTest : public testing::Test {
 protected:
  Stages OnCard(const char* card, const std::vector<int>& ends) {
    virtual_gpu::Install(card);
    return {model_, ends, [](Range) { return MakeCudaBackend({}).value(); }};
  }

  // Each of the first `slots` slots generates the token at `index`.
  Step Decode(int slots, int index) const {
    Step step;
    for (int slot = 0; slot < slots; ++slot) {
      Add(step, slot, tokens_, {index, index + 1}).output_rows = 1;
    }
    return step;
  }

  const Tokens tokens_ = {3, 1, 4, 15, 9, 26, 5, 35, 8, 9, 7, 9};
  const GgufFile file_ = WriteAndOpen(TinyModel()).value();
  const ModelSpec model_ = ReadModelSpec(file_).value();
};

// The tiny model has the 35B's kinds of layer, and its mixture of types.
TEST_F(StepsTest, DecodingIsOneGraphOfEightLaunchesALayerAndOneWait) {
  for (const char* card : {"gtx960", "p100", "p104", "v100"}) {
    SCOPED_TRACE(card);
    const auto count = [&](int layers, int slots) {
      ModelSpec model = model_;
      model.blocks.resize(layers);
      virtual_gpu::Install(card);
      Stages stages(model, {layers},
                    [](Range) { return MakeCudaBackend({}).value(); });
      virtual_gpu::TakeCounts();
      EXPECT_OK(stages.Run(Decode(slots, 0)));
      const virtual_gpu::Counts counts = virtual_gpu::TakeCounts();
      EXPECT_EQ(counts.graph_launches, 1);
      EXPECT_EQ(counts.host_waits, 1);
      EXPECT_EQ(counts.allocations, 0);
      return counts.kernels;
    };
    const auto one = count(1, 1);
    EXPECT_LE(count(2, 1) - one, 8) << "with attention";
    EXPECT_LE(count(3, 3) - count(2, 3), 8) << "with a delta net";
    EXPECT_LE(one, 8 + 8) << "with the head and sampling";
  }
}

TEST_F(StepsTest, APromptWithCheckpointsWaitsOnceAndAllocatesNothing) {
  Stages stages = OnCard("p100", {kTinyLayers});
  Step step;
  Add(step, 0, tokens_, {0, 12}).save_checkpoint = 1;
  Add(step, 1, tokens_, {0, 1}).restore_checkpoint = 0;
  virtual_gpu::TakeCounts();
  ASSERT_OK(stages.Run(step));
  const virtual_gpu::Counts counts = virtual_gpu::TakeCounts();
  EXPECT_EQ(counts.host_waits, 1);
  EXPECT_EQ(counts.allocations, 0);
}

TEST_F(StepsTest, ShortStepsGiveTheSameBitsReplayedBatchedSplitOrResumed) {
  Logits want;
  {
    // Two chunks, neither of which is replayed.
    Stages stages = OnCard("p104", {kTinyLayers});
    for (const Range part : {Range{0, 5}, Range{5, 12}}) {
      Step step;
      Add(step, 0, tokens_, part);
      want = stages.Run(step).value();
    }
  }
  Stages stages = OnCard("p104", {1, kTinyLayers});
  Step start;
  Add(start, 0, tokens_, {0, 8}).save_checkpoint = 1;
  ASSERT_OK(stages.Run(start));
  for (int attempt = 0; attempt < 2; ++attempt) {
    Logits got;
    for (int index = 8; index < 12; ++index) {
      Step step = Decode(1, index);
      if (index == 8) step.sequences[0].restore_checkpoint = 1;
      if (attempt == 1)
        Add(step, 1, tokens_, {index - 8, index - 7}).output_rows = 1;
      got = stages.Run(step).value();
    }
    got.resize(kTinyVocabulary);
    EXPECT_EQ(got, want) << "attempt " << attempt;
  }
}

TEST_F(StepsTest, DraftsChangeNoBitAndTheirStepIsOneGraph) {
  Stages stages = OnCard("p104", {kTinyLayers});
  virtual_gpu::TakeCounts();
  const auto [plain, drafted] =
      WithoutAndWithDrafts(stages, {{7, 2}, {1, 1}, {2, 0}, {0, 0}});
  EXPECT_EQ(drafted, plain);
  EXPECT_EQ(virtual_gpu::TakeCounts().graph_launches, 7 + 4);
}

TEST_F(StepsTest, SaysWhatToDoWhenTheCardIsFull) {
  virtual_gpu::Install("p104:16M");
  const auto backend = MakeCudaBackend({.arena_bytes = 20 * kMiB});
  EXPECT_EQ(backend.status().code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(std::string(backend.status().message()),
              testing::HasSubstr("20.0 MiB are needed. Stop other programs"));
}

}  // namespace
}  // namespace motley
