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
                  {.cores = 4, .memory_bytes = ram, .swap_bytes = 8 * kGiB},
                  cards, options);
}

// For each stage, who streams.
std::string Streaming(const internal::Plan& plan) {
  std::vector<std::string> names;
  for (const internal::Stage& stage : plan.stages()) {
    for (const internal::StageMember& member : stage.members()) {
      if (!member.layers(0).streamed()) continue;
      names.push_back(plan.workers(member.worker()).name());
    }
  }
  return absl::StrJoin(names, " ");
}

TEST(LoanPlannerTest, StreamsWhereALinkBeatsTheHosts) {
  const struct {
    std::vector<Slot> slots;
    PlanOptions options;
    const char* want;
  } cases[] = {
      {{kWide}, {}, "cuda:0"},
      {{kWide}, {.step_tokens = 32}, ""},
      {{kWide}, {.stream_on = "none"}, ""},
      {{kWide}, {.kernels = "reference"}, ""},
      {{kNarrow}, {}, ""},
      {{kNarrow}, {.stream_on = "cuda:0"}, "cuda:0"},
      {{kWide, {3000, 20000}}, {.layer_shares = {1, 1}}, "cuda:0 cuda:1"},
      {{kNarrow, kWide}, {.layer_shares = {1, 1}}, "cuda:1 cuda:1"},
      {{kNarrow, kWide}, {.layer_shares = {1, 0}}, ""},
      {{kNarrow, kWide}, {.split_mode = "tensor"}, "cuda:1"},
      {{kNarrow, kWide}, {.devices = {"cuda:0"}}, ""},
      {{kNarrow, kWide},
       {.devices = {"cuda:0"}, .stream_on = "CUDA1"},
       "cuda:1"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(testing::Message() << "case " << &c - cases);
    PlanOptions options = c.options;
    options.expert_cache_bytes = 0;
    EXPECT_EQ(Streaming(Plan(c.slots, options).value().plan), c.want);
  }
}

TEST(LoanPlannerTest, StreamsFromWhereTheLinkTakesAsLongAsTheHosts) {
  const auto from = [](PlanOptions options) {
    options.expert_cache_bytes = 0;
    return Plan({kWide}, options)->plan.stages(0).stream_rows();
  };
  // A layer's 453 MB take 37.7 ms. A token's 101e6 operations take a core of
  // 182e9 a second 0.55 ms.
  EXPECT_NEAR(from({.threads = 1}), 68, 7);
  EXPECT_NEAR(from({.threads = 3}), 3 * 68, 20);
  EXPECT_EQ(from({.stream_rows = 1}), 9);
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
  EXPECT_LT(rows({.threads = 2}), 512);
  EXPECT_EQ(rows({.threads = 4}), 512);
}

TEST(LoanPlannerTest, ExpertsThatSwapAreNotPinned) {
  const Planned planned = Plan({kWide}, {}, 2 * kGiB).value();
  EXPECT_THAT(planned.notices, ElementsAre(HasSubstr("will swap")));
  EXPECT_EQ(Streaming(planned.plan), "");
  EXPECT_EQ(planned.plan.workers(0).cached_experts(), 0);
}

TEST(LoanPlannerTest, ACardThatOnlyReadsPromptsTakesNoCore) {
  const internal::Plan plan =
      Plan({kNarrow, kWide}, {.devices = {"cuda:0"}, .stream_on = "cuda:1"})
          .value()
          .plan;
  EXPECT_EQ(plan.workers(2).cpu().threads(), 3);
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
        Plan(slots, {.layer_shares = std::vector<double>(slots.size(), 1),
                     .split_mode = below(2) == 0 ? "layer" : "tensor",
                     .hosted_layers = 1 + below(kLayers),
                     .expert_cache_bytes = below(3) * 300 * kMiB})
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
