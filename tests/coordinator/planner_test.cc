#include "coordinator/planner/planner.h"

#include <cmath>
#include <random>

#include "absl/strings/str_join.h"
#include "tests/coordinator/planner_cases.h"
#include "tests/support/status_matchers.h"
#include "tests/support/tiny_model.h"

namespace motley {
namespace {

using ::testing::HasSubstr;

class PlannerTest : public testing::Test {
 protected:
  absl::StatusOr<Planned> PlanFor(const PlanOptions& options,
                                  int64_t memory_bytes = kGiB) const {
    return MakePlan(model_, {.cores = 4, .memory_bytes = memory_bytes}, {},
                    options);
  }

  const GgufFile file_ = WriteAndOpen(TinyModel()).value();
  const ModelSpec model_ = ReadModelSpec(file_).value();
};

std::vector<int> Ends(const internal::Plan& plan) {
  std::vector<int> ends;
  for (const auto& stage : plan.stages()) ends.push_back(stage.layers().end());
  return ends;
}

TEST_F(PlannerTest, SharesOutLayersAndSaysWhatItDrops) {
  const struct {
    std::vector<std::string> devices;
    std::vector<double> shares;
    std::vector<int> ends;
    const char* notice;
  } cases[] = {
      {{}, {}, {4}, nullptr},
      {{"cpu", "CPU:1"}, {}, {2, 4}, nullptr},
      {{"cpu", "cpu"}, {0.75, 0.25}, {3, 4}, nullptr},
      {{"cpu", "cpu"}, {0, 0}, {2, 4}, nullptr},
      {{"none"}, {}, {4}, nullptr},
      {{}, {4, 1}, {4}, "2 shares for 1 device;"},
      {{"cpu", "cpu"}, {1, 100}, {4}, "Device 1 (cpu) is dropped"},
      {{"cpu", "cpu"}, {1}, {4}, "Device 2 (cpu) is dropped"},
      {{5, "cpu"}, {}, {1, 2, 3, 4}, "no layer of the 4"},
      {{"CUDA0", "cpu", "cpu"}, {9, 1, 3}, {1, 4}, "CUDA0 is dropped"},
      {{"none", "cpu", "cpu"}, {1, 1, 0}, {4}, "Device 3 (cpu) is dropped"},
      {{"cuda:0"}, {}, {4}, "cuda:0 is dropped"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(testing::Message() << "case " << &c - cases);
    ASSERT_OK_AND_ASSIGN(const Planned planned, PlanFor({c.devices, c.shares}));
    EXPECT_EQ(Ends(planned.plan), c.ends);
    ASSERT_EQ(planned.notices.size(), c.notice == nullptr ? 0 : 1);
    if (c.notice == nullptr) continue;
    EXPECT_THAT(planned.notices[0], HasSubstr(c.notice));
  }
}

TEST_F(PlannerTest, ContextIsATotalThatSlotsShareOrDivide) {
  const struct {
    std::optional<int> context, parallel;
    int slots, sequence_tokens, pages;
  } cases[] = {
      {512, {}, 4, 512, 16},
      {512, 2, 2, 256, 16},
      {100, 3, 3, 33, 6},
      {0, {}, 4, kTinyContext, 32},
      {{}, {}, 4, kTinyContext, 128},
      {1 << 20, 1, 1, kTinyContext, 32},
      {{}, 64, 64, kTinyContext, 64 * 32},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(testing::Message() << "case " << &c - cases);
    const internal::Capacity capacity =
        PlanFor({.context_tokens = c.context, .parallel = c.parallel})
            ->plan.capacity();
    EXPECT_EQ(capacity.slots(), c.slots);
    EXPECT_EQ(capacity.sequence_tokens(), c.sequence_tokens);
    EXPECT_EQ(capacity.pages(), c.pages);
  }
}

TEST_F(PlannerTest, IdleConversationsGetSomeOfTheRamThatIsLeft) {
  const struct {
    std::optional<int64_t> asked;
    int64_t memory, want;
    size_t notices;
  } cases[] = {{0, kGiB, 0, 0},
               {8 * kMiB, kGiB, 8 * kMiB, 0},
               {{}, 64 * kMiB, 16 * kMiB, 0},
               {kGiB, 64 * kMiB, 48 * kMiB, 1}};
  for (const auto& c : cases) {
    SCOPED_TRACE(testing::Message() << "case " << &c - cases);
    const Planned planned = *PlanFor({.devices = {"cpu", "cpu"},
                                      .context_tokens = 256,
                                      .step_tokens = 32,
                                      .cache_ram_bytes = c.asked},
                                     c.memory);
    const internal::Capacity& capacity = planned.plan.capacity();
    int64_t spill_bytes = 0;
    for (const internal::WorkerPlan& worker : planned.plan.workers()) {
      const internal::Budget& budget = worker.budget();
      EXPECT_EQ(budget.checkpoint_bytes() + budget.spill_bytes(),
                capacity.checkpoints() * budget.state_bytes() +
                    capacity.host_pages() * budget.page_bytes());
      spill_bytes += budget.spill_bytes();
    }
    EXPECT_LE(spill_bytes, c.want);
    EXPECT_GE(spill_bytes, c.want * 3 / 4);
    EXPECT_EQ(planned.notices.size(), c.notices);
  }
}

TEST_F(PlannerTest, StagesTakeTurnsUnlessEachHasItsOwnCores) {
  const internal::Plan shared = PlanFor({.devices = {"cpu", "cpu"}})->plan;
  EXPECT_EQ(shared.workers(1).cpu().threads(), 4);
  EXPECT_TRUE(shared.workers(1).cpu().takes_turns());
  EXPECT_EQ(shared.lanes(), 1);
  const internal::Plan own =
      PlanFor({.devices = {"cpu", "cpu"}, .threads = 2})->plan;
  EXPECT_FALSE(own.workers(1).cpu().takes_turns());
  EXPECT_EQ(own.lanes(), 2);
  EXPECT_EQ(own.max_steps_in_flight(), 3);
}

TEST_F(PlannerTest, RefusesWithARemedy) {
  EXPECT_THAT(MessageOf(PlanFor({.devices = {"cpux"}})), HasSubstr("\"cpux\""));
  EXPECT_THAT(MessageOf(PlanFor({.layer_shares = {NAN}})),
              HasSubstr("-ts has"));
  EXPECT_THAT(MessageOf(PlanFor({.parallel = 0})), HasSubstr("-np is 0"));
  EXPECT_THAT(MessageOf(PlanFor({.kernels = "fast"})), HasSubstr("\"fast\""));
  EXPECT_THAT(MessageOf(PlanFor({}, 2 * kMiB)), HasSubstr("a smaller -c"));
  EXPECT_THAT(MessageOf(PlanFor({}, kKiB)), HasSubstr("a smaller model"));
}

TEST_F(PlannerTest, WarnsOfSwappingAndOfAStepThatIsTooLarge) {
  const auto notices = MakePlan(model_, {1, kKiB, kGiB}, {},
                                {.batch_tokens = 9000, .step_tokens = 9000})
                           ->notices;
  EXPECT_THAT(notices, testing::ElementsAre("-ub is held to 8192.",
                                            HasSubstr("will swap")));
}

TEST_F(PlannerTest, AnySharesGiveEachLayerToExactlyOneStage) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    PlanOptions options = {.devices = {1 + random() % 7, "cpu"}};
    options.layer_shares.resize(random() % 9);
    for (double& share : options.layer_shares) share = 0.1 * (random() % 5);
    ASSERT_OK_AND_ASSIGN(const Planned planned, PlanFor(options));
    int next = 0;
    for (const internal::Stage& stage : planned.plan.stages()) {
      ASSERT_EQ(stage.layers().begin(), next);
      ASSERT_GT(stage.layers().end(), next);
      next = stage.layers().end();
    }
    ASSERT_EQ(next, kTinyLayers);
  }
}

}  // namespace
}  // namespace motley
