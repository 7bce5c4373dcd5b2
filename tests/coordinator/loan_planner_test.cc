// Plans in which cards cache or stream the hosts' experts.

#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "coordinator/planner/budget.h"
#include "coordinator/planner/planner.h"
#include "tests/coordinator/planner_cases.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int kLayers = 8;

struct Slot {
  int mib = 0;
  int link_mb_per_second = 0;
};
constexpr Slot kWide = {3000, 12000};
constexpr Slot kNarrow = {3000, 800};

absl::StatusOr<Planned> Plan(const std::vector<Slot>& slots,
                             PlanOptions options, int64_t ram = 64 * kGiB) {
  std::vector<int> sizes(slots.size());
  std::ranges::transform(slots, sizes.begin(), &Slot::mib);
  internal::CardList cards = Cards(sizes);
  for (int i = 0; const Slot& slot : slots) {
    cards.mutable_cards(i++)->set_link_bytes_per_second(
        slot.link_mb_per_second * int64_t{1'000'000});
  }
  options.hosted_layers = options.hosted_layers.value_or(kLayers);
  options.context_tokens = 4096;
  return MakePlan(MoeModel(kLayers),
                  {.cores = 14, .memory_bytes = ram, .swap_bytes = 8 * kGiB},
                  cards, options);
}

// The step's length, and for each stage who streams from how many rows on.
std::string Streaming(const internal::Plan& plan) {
  std::string text = absl::StrCat(plan.capacity().step_rows(), ":");
  for (const internal::Stage& stage : plan.stages()) {
    for (const internal::StageMember& member : stage.members()) {
      if (!member.layers(0).streamed()) continue;
      absl::StrAppend(&text, " ", plan.workers(member.worker()).name(),
                      ">=", stage.stream_rows());
    }
  }
  return text;
}

TEST(LoanPlannerTest, StreamsWhereALinkBeatsTheHosts) {
  // 16 experts of 0.5625 bytes a weight go over 12 GB/s for each that a token
  // uses, which 14 cores do at 350e9 products a second: 262.5 tokens.
  const struct {
    std::vector<Slot> slots;
    PlanOptions options;
    const char* want;
  } cases[] = {
      {{kWide}, {}, "2048: cuda:0>=263"},
      {{kWide}, {.threads = 7}, "2048: cuda:0>=132"},
      {{kWide}, {.batch_tokens = 600}, "600: cuda:0>=263"},
      {{kWide}, {.step_tokens = 256}, "256:"},
      {{kWide}, {.stream_on = "none"}, "512:"},
      {{kWide}, {.stream_rows = 1}, "2048: cuda:0>=9"},
      {{kWide}, {.kernels = "reference"}, "512:"},
      {{kNarrow}, {}, "512:"},
      {{kNarrow}, {.stream_on = "cuda:0"}, "2048: cuda:0>=2048"},
      {{kWide, {3000, 20000}}, {}, "2048: cuda:0>=263 cuda:1>=158"},
      {{kNarrow, kWide}, {}, "2048: cuda:1>=263 cuda:1>=263"},
      {{kNarrow, kWide}, {.split_mode = "tensor"}, "2048: cuda:1>=263"},
      {{kNarrow, kWide}, {.devices = {"cuda:0"}}, "512:"},
      {{kNarrow, kWide},
       {.devices = {"cuda:0"}, .stream_on = "CUDA1"},
       "2048: cuda:1>=263"},
  };
  for (const auto& [slots, options, want] : cases) {
    SCOPED_TRACE(want);
    const Planned planned = Plan(slots, options).value();
    EXPECT_EQ(Streaming(planned.plan), want);
    EXPECT_THAT(planned.notices, ElementsAre());
  }
  EXPECT_EQ(Streaming(Plan({kNarrow, kWide}, {.layer_shares = {1, 0}})->plan),
            "512:");
}

TEST(LoanPlannerTest, TheCacheTakesWhatIsSpareOrWhatIsAskedFor) {
  constexpr int64_t kExpertBytes = 432 * kMiB / 128;
  const auto card = [](PlanOptions options) {
    return Plan({kWide}, std::move(options)).value().plan.workers(0);
  };
  const internal::WorkerPlan full = card({});
  EXPECT_LT(CardRoom(full.cuda().card()) - DeviceBytes(full.budget()),
            kLayers * kExpertBytes + /*page tables*/ 7 * kMiB);
  EXPECT_EQ(card({.expert_cache_bytes = 100 * kExpertBytes}).cached_experts(),
            96);
  EXPECT_EQ(card({.expert_cache_bytes = 0}).cached_experts(), 0);
  EXPECT_EQ(
      card({.hosted_layers = 0, .expert_cache_bytes = 0}).cached_experts(), 0);
}

TEST(StepLengthTest, CpuStagesThatRunAtOnceTakeShorterSteps) {
  const auto rows = [](PlanOptions options) {
    options.devices = {"cpu", "cpu"};
    return Plan({}, std::move(options))->plan.capacity().step_rows();
  };
  EXPECT_EQ(rows({.threads = 7}), 256);
  EXPECT_EQ(rows({.threads = 14}), 512);
}

TEST(LoanPlannerTest, ExpertsThatSwapAreNotPinned) {
  const Planned planned = Plan({kWide}, {}, 2 * kGiB).value();
  EXPECT_THAT(planned.notices, ElementsAre(HasSubstr("will swap")));
  EXPECT_EQ(Streaming(planned.plan), "512:");
  EXPECT_EQ(planned.plan.workers(0).cached_experts(), 0);
}

TEST(LoanPlannerTest, ACardThatOnlyReadsPromptsTakesNoCore) {
  const internal::Plan plan =
      Plan({kNarrow, kWide}, {.devices = {"cuda:0"}, .stream_on = "cuda:1"})
          .value()
          .plan;
  EXPECT_EQ(plan.workers(2).cpu().threads(), 13);
  EXPECT_TRUE(plan.workers(2).cpu().spins());
}

TEST(LoanPlannerTest, SaysWhyAFlagHasNoEffect) {
  const struct {
    PlanOptions options;
    const char* want;
  } cases[] = {
      {{.expert_cache_bytes = kMiB}, "--expert-cache: it takes"},
      {{.kernels = "reference", .expert_cache_bytes = kGiB}, "do not lend"},
      {{.step_tokens = 64, .stream_rows = 65}, "pass a larger -ub"},
      {{.hosted_layers = 0, .stream_on = "cuda:0"}, "no experts are on hosts"},
      {{.stream_on = "cuda:3"}, "the last card is cuda:0"},
  };
  for (const auto& [options, want] : cases) {
    EXPECT_THAT(Plan({{8000, 12000}}, options).value().notices,
                ElementsAre(HasSubstr(want)));
  }
  EXPECT_THAT(MessageOf(Plan({kWide}, {.stream_on = "cpu"})),
              HasSubstr("Pass a card such as cuda:1"));
}

TEST(LoanPlannerTest, RandomPlansFitAndLendEachLayerOnce) {
  int guests = 0;
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int limit) {
      return static_cast<int>(random() % limit);
    };
    std::vector<Slot> slots(1 + below(3));
    for (Slot& slot : slots) slot = {200 + below(3000), 500 << below(6)};
    const internal::Plan plan =
        Plan(slots, {.split_mode = below(2) == 0 ? "layer" : "tensor",
                     .hosted_layers = 1 + below(kLayers)})
            .value()
            .plan;
    for (const internal::WorkerPlan& worker : plan.workers()) {
      if (!worker.has_cuda()) continue;
      EXPECT_LE(DeviceBytes(worker.budget()), CardRoom(worker.cuda().card()));
    }
    for (const internal::Stage& stage : plan.stages()) {
      const internal::StageMember& last = *stage.members().rbegin();
      guests += last.dock_bytes() > 0 ? 1 : 0;
      for (int layer = 0; layer < last.layers_size(); ++layer) {
        int hosts = 0;
        int caches = 0;
        int streams = 0;
        for (const internal::StageMember& member : stage.members()) {
          const internal::LayerShare& own = member.layers(layer);
          hosts |= plan.workers(member.worker()).part() ==
                       internal::WorkerPlan::EXPERTS &&
                   own.routed_hidden().end() > 0;
          caches += own.cached_experts() > 0 ? 1 : 0;
          streams += own.streamed() ? 1 : 0;
        }
        EXPECT_LE(caches, hosts);
        EXPECT_EQ(streams, stage.stream_rows() > 0 ? hosts : 0);
      }
    }
  }
  EXPECT_GT(guests, 0);
}

}  // namespace
}  // namespace motley
