// Plans for machines that have cards.

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "coordinator/planner/budget.h"
#include "coordinator/planner/devices.h"
#include "coordinator/planner/planner.h"
#include "model/architectures/footprint.h"
#include "tests/coordinator/planner_cases.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

const Machine kHost = {.cores = 4, .memory_bytes = 16 * kGiB};

// Such as "cpu=3 cuda:0=9": the workers and their numbers of layers.
std::string LayerCounts(const internal::Plan& plan) {
  std::vector<std::string> parts;
  for (const internal::Stage& stage : plan.stages()) {
    parts.push_back(
        absl::StrCat(plan.workers(stage.members(0).worker()).name(), "=",
                     stage.layers().end() - stage.layers().begin()));
  }
  return absl::StrJoin(parts, " ");
}

TEST(CardPlannerTest, PlacesLayersAndSaysWhatItDrops) {
  const struct {
    const char* name;
    std::vector<int> cards;
    PlanOptions options;
    const char* want;
    std::vector<const char*> notices;
  } cases[] = {
      {"by speed, which is the same", {16384, 8192}, {}, "cuda:0=6 cuda:1=6"},
      {"within memory", {32768, 512}, {}, "cuda:1=3 cuda:0=9"},
      {"a named card without room",
       {32768, 128},
       {.devices = {"CUDA0", "CUDA1"}},
       "cuda:0=12",
       {"Device 2 (cuda:1, with room for 120.0 MiB) is dropped"}},
      {"in the order given",
       {8192, 8192},
       {.devices = {"cuda:1", "cuda"}},
       "cuda:1=6 cuda:0=6"},
      {"a named CPU gets a layer",
       {8192},
       {.devices = {"cuda:0", "cpu"}},
       "cuda:0=11 cpu=1"},
      {"and what does not fit",
       {1024},
       {.devices = {"cuda:0", "cpu"}},
       "cuda:0=7 cpu=5",
       {"The CPU takes 4 of the 12"}},
      {"spill", {1024}, {}, "cpu=6 cuda:0=6", {"The CPU takes 6 of the 12"}},
      {"spill, with the layers asked for",
       {1024},
       {.gpu_layers = 99},
       "cpu=6 cuda:0=6",
       {"room for 960.0 MiB"}},
      {"no room for a layer",
       {128},
       {},
       "cpu=12",
       {"The CPU takes 12 of the 12"}},
      {"no room for the self-check",
       {16},
       {},
       "cpu=12",
       {"room for 15.0 MiB, and any worker needs"}},
      {"shares", {8192, 8192}, {.layer_shares = {1, 3}}, "cuda:0=3 cuda:1=9"},
      {"shares with a CPU",
       {8192},
       {.devices = {"cpu", "cuda:0"}, .layer_shares = {1, 2}},
       "cpu=4 cuda:0=8"},
      {"shares count unusable cards",
       {8192, kTooOld, 8192},
       {.layer_shares = {1, 9, 2}},
       "cuda:0=4 cuda:2=8",
       {"cuda:1 is dropped: the Tesla cannot be used. It is too old."}},
      {"an unusable card that is not asked for",
       {8192, kTooOld},
       {.devices = {"cuda:0"}},
       "cuda:0=12"},
      {"an absent card",
       {8192},
       {.devices = {"CUDA1", "cuda:99999999999"}},
       "cpu=12",
       {"CUDA1 is dropped: the last card is cuda:0", "9 is dropped"}},
      {"a card twice",
       {8192},
       {.devices = {"cuda:0", "CUDA0"}},
       "cuda:0=12",
       {"only one worker"}},
      {"another kind",
       {8192},
       {.devices = {"Vulkan0"}},
       "cpu=12",
       {"such as cuda:0"}},
      {"no device", {8192}, {.devices = {"none"}}, "cpu=12"},
      {"-ngl 0", {8192}, {.gpu_layers = 0}, "cpu=12"},
      {"-ngl counts the head", {8192}, {.gpu_layers = 12}, "cpu=1 cuda:0=11"},
      {"-ngl for all", {8192}, {.gpu_layers = 13}, "cuda:0=12"},
      {"-ngl with shares",
       {8192, 8192},
       {.layer_shares = {1, 3}, .gpu_layers = 9},
       "cpu=4 cuda:0=2 cuda:1=6"},
      {"-sm none", {8192, 8192}, {.split_mode = "none"}, "cuda:0=12"},
      {"-mg",
       {8192, 8192},
       {.layer_shares = {1, 0}, .split_mode = "none", .main_gpu = 1},
       "cuda:1=12"},
      {"-mg counts within --devices",
       {8192, 8192},
       {.devices = {"CUDA1", "CUDA0"}, .split_mode = "none", .main_gpu = 1},
       "cuda:0=12"},
      {"-mg -1",
       {8192},
       {.split_mode = "none", .main_gpu = -1},
       "cpu=12",
       {"Ignoring -sm", "Ignoring -mg"}},
      {"-mg too high",
       {8192},
       {.split_mode = "none", .main_gpu = 1},
       "cuda:0=12",
       {"Ignoring -mg"}},
      {"shares that do not fit",
       {8192, 512},
       {.layer_shares = {1, 1}},
       "cuda:1=3 cuda:0=9",
       {"-ts gives layers 6-11 to cuda:1"}},
      {"an unknown mode",
       {8192, 8192},
       {.split_mode = "graph", .main_gpu = 1},
       "cuda:0=6 cuda:1=6",
       {"Ignoring -sm", "Ignoring -mg"}},
      {"kernels for a CPU",
       {8192},
       {.kernels = "avx2"},
       "cuda:0=12",
       {"Ignoring --kernels"}},
  };
  const ModelSpec model = DenseModel(12);
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    PlanOptions options = c.options;
    options.context_tokens = 1024;
    options.step_tokens = 64;
    if (options.split_mode == "auto") options.split_mode = "layer";
    ASSERT_OK_AND_ASSIGN(const Planned planned,
                         MakePlan(model, kHost, Cards(c.cards), options));
    EXPECT_EQ(LayerCounts(planned.plan), c.want);
    std::vector<testing::Matcher<std::string>> notices;
    notices.reserve(c.notices.size());
    for (const char* notice : c.notices) notices.push_back(HasSubstr(notice));
    EXPECT_THAT(planned.notices, testing::ElementsAreArray(notices));
  }
}

TEST(CardPlannerTest, LooksForCardsOnlyIfItMayUseThem) {
  EXPECT_TRUE(MayUseCards({}));
  EXPECT_TRUE(MayUseCards({.devices = {"cpu", "CUDA1"}}));
  EXPECT_FALSE(MayUseCards({.devices = {"cpu", "cpu"}}));
  EXPECT_FALSE(MayUseCards({.devices = {"none"}}));
  EXPECT_FALSE(MayUseCards({.gpu_layers = 0}));
}

TEST(CardPlannerTest, PassesOnWhyThereAreNoCards) {
  internal::CardList none;
  none.set_problem("Update the driver.");
  EXPECT_THAT(MakePlan(DenseModel(2), kHost, none, {})->notices,
              ElementsAre("No card is used. Update the driver."));
}

TEST(CardPlannerTest, WeightsOnCardsNeedNoRam) {
  const ModelSpec model = DenseModel(188);
  ASSERT_GT(FootprintOf(model, {0, 188}).weight_bytes, 23'000'000'000);
  ASSERT_OK_AND_ASSIGN(
      const Planned planned,
      MakePlan(model, kHost, Cards({16000, 16000}), {.split_mode = "layer"}));
  EXPECT_EQ(LayerCounts(planned.plan), "cuda:0=94 cuda:1=94");
  EXPECT_THAT(planned.notices, IsEmpty());
  // The 8 GiB that are left hold 11,000 tokens.
  EXPECT_EQ(planned.plan.capacity().sequence_tokens(), 8192);
  EXPECT_THAT(DescribePlan(planned.plan)[1],
              HasSubstr("cuda:0, Tesla (sm_60, 15.6 GiB free); layers 0-93"));
}

TEST(CardPlannerTest, ShrinksTheContextAndTheStepBeforeItSpills) {
  const ModelSpec model = DenseModel(12);
  internal::Capacity last;
  for (int size = 4096;; size -= 16) {
    const Planned planned =
        *MakePlan(model, kHost, Cards({size}), {.gpu_layers = 99});
    if (planned.plan.stages_size() > 1) break;
    last = planned.plan.capacity();
  }
  EXPECT_EQ(last.sequence_tokens(), 4096);
  EXPECT_EQ(last.step_rows(), 128);
}

TEST(CardPlannerTest, RefusesWithNumbersAndARemedy) {
  EXPECT_THAT(MessageOf(MakePlan(DenseModel(188), kHost, Cards({4096}), {})),
              AllOf(HasSubstr("Beyond what the cards hold"),
                    HasSubstr("16.0 GiB"), HasSubstr("a smaller model")));
}

TEST(CardPlannerTest, OnlyCpusTakeTurnsAndOnlyCardsArePlain) {
  const internal::Plan plan =
      MakePlan(
          DenseModel(12), kHost, Cards({8192, 8192}),
          {.devices = {"cpu", "cuda:0", "cuda:1", "cpu"}, .kernels = "plain"})
          ->plan;
  EXPECT_EQ(plan.lanes(), 3);
  EXPECT_TRUE(plan.workers(0).cpu().takes_turns());
  EXPECT_EQ(plan.workers(0).cpu().kernels(), "auto");
  EXPECT_TRUE(plan.workers(1).cuda().plain());

  const internal::Plan one_cpu = MakePlan(DenseModel(12), kHost, Cards({8192}),
                                          {.devices = {"cpu", "cuda:0"}})
                                     ->plan;
  EXPECT_EQ(one_cpu.lanes(), 2);
  EXPECT_FALSE(one_cpu.workers(0).cpu().takes_turns());
  EXPECT_FALSE(one_cpu.workers(1).cuda().plain());
}

TEST(CardPlannerTest, AnyPlanHasEachLayerOnceAndFitsItsCards) {
  std::mt19937 random(2);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  int spills = 0;
  for (int round = 0; round < 400; ++round) {
    SCOPED_TRACE(round);
    const ModelSpec model = DenseModel(1 + below(16));
    std::vector<int> sizes(below(5));
    for (int& size : sizes) size = below(8) == 0 ? kTooOld : 64 + below(2000);
    PlanOptions options;
    options.devices.resize(below(2) * below(5));
    for (std::string& name : options.devices) {
      name = below(3) == 0 ? "cpu" : absl::StrCat("cuda:", below(5));
    }
    options.layer_shares.resize(below(4) == 0 ? below(5) : 0);
    for (double& share : options.layer_shares) share = below(4);
    if (below(3) == 0) options.gpu_layers = below(20);
    if (below(3) == 0) options.context_tokens = 1 + below(9000);

    const absl::StatusOr<Planned> planned =
        MakePlan(model, kHost, Cards(sizes), options);
    ASSERT_OK(planned);
    int next = 0;
    int on_cards = 0;
    std::vector<int> workers_of_card(sizes.size());
    for (const internal::Stage& stage : planned->plan.stages()) {
      const Range layers = {stage.layers().begin(), stage.layers().end()};
      ASSERT_EQ(layers.begin, next);
      ASSERT_GT(layers.size(), 0);
      next = layers.end;
      const auto& worker = planned->plan.workers(stage.members(0).worker());
      if (!worker.has_cuda()) continue;
      const internal::Card& card = worker.cuda().card();
      ASSERT_EQ(card.problem(), "");
      ASSERT_EQ(++workers_of_card[card.index()], 1);
      ASSERT_LE(DeviceBytes(worker.budget()), card.free_bytes() * 15 / 16);
      on_cards += layers.size();
    }
    ASSERT_EQ(next, model.layers());
    ASSERT_LE(on_cards, std::max(options.gpu_layers.value_or(99) - 1, 0));
    if (on_cards > 0 && on_cards < next) ++spills;
  }
  EXPECT_GT(spills, 50);
}

TEST(CardPlannerTest, TheEncoderGoesWhereItDisplacesNoLayer) {
  ModelSpec model = DenseModel(12);
  model.encoder = {.path = "mmproj.gguf",
                   .max_tokens = 1024,
                   .weight_bytes = 800 * kMiB,
                   .card_weight_bytes = 900 * kMiB};
  const struct {
    std::vector<int> cards;
    PlanOptions options;
    const char* want;
  } cases[] = {
      {{}, {}, "cpu LAYERS"},
      {{8192}, {}, "cuda:0 LAYERS"},
      {{2048}, {}, "cpu IMAGES"},
      {{8192}, {.encoder_on = "cpu"}, "cpu IMAGES"},
      {{2048}, {.encoder_on = "cuda:0"}, "cuda:0 LAYERS"},
      {{8192}, {.devices = {"cpu"}, .encoder_on = "CUDA0"}, "cuda:0 IMAGES"},
  };
  for (const auto& [cards, options, want] : cases) {
    SCOPED_TRACE(want);
    const internal::Plan plan =
        MakePlan(model, kHost, Cards(cards), options).value().plan;
    const internal::WorkerPlan& worker = plan.workers(plan.encoder().worker());
    EXPECT_EQ(absl::StrCat(worker.name(), " ",
                           internal::WorkerPlan::Part_Name(worker.part())),
              want);
    EXPECT_EQ(plan.encoder().budget().weight_bytes(),
              (worker.has_cuda() ? 900 : 800) * kMiB);
    EXPECT_THAT(DescribePlan(plan).back(), HasSubstr(worker.name()));
    if (!worker.has_cuda()) continue;
    EXPECT_LE(DeviceBytes(worker.budget()), CardRoom(worker.cuda().card()));
  }
}

}  // namespace
}  // namespace motley
