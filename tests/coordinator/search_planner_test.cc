// The search and its cost model, on rigs from the catalogue.

#include <algorithm>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "coordinator/planner/budget.h"
#include "coordinator/planner/planner.h"
#include "coordinator/planner/rivals.h"
#include "coordinator/planner/shortfalls.h"
#include "tests/coordinator/planner_cases.h"
#include "tests/support/status_matchers.h"
#include "topology/sources.h"

namespace motley {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Offer Rig(const ImaginedRig& rig, std::optional<int> threads = {}) {
  return ImaginedOffer(ImagineTopology(rig).value(), threads);
}

absl::StatusOr<Planned> PlanOn(const ImaginedRig& rig, const ModelSpec& model,
                               const PlanOptions& options = {}) {
  return MakePlan(model, {Rig(rig, options.threads)}, options);
}

double Seconds(const Planned& planned) {
  return planned.forecast.TimeFor({}).total();
}

class SearchPlannerTest : public testing::Test {
 protected:
  int Below(int end) { return static_cast<int>(random_() % end); }

  // Small enough that the made-up models do not always fit.
  std::string RandomCard() {
    constexpr const char* kCards[] = {"gtx960", "p104",    "p100",
                                      "v100",   "rtx3070", "p100:x4"};
    return absl::StrCat(kCards[Below(6)], ":", 512 << Below(3), "M");
  }

  std::mt19937 random_{6};
};

TEST_F(SearchPlannerTest, APlanFitsAndAnotherCardNeverSlowsIt) {
  int faster = 0;
  int hosted = 0;
  for (int round = 0; round < 60; ++round) {
    const ModelSpec model =
        round % 2 == 0 ? DenseModel(2 + Below(20)) : MoeModel(2 + Below(8));
    ImaginedRig rig = {.cpus = std::vector<std::string>(Below(3), "e5-2680v4"),
                       .memory_bytes = (5 + Below(4)) * kGiB};
    const PlanOptions options = {.context_tokens = 1024 << Below(4)};
    double before = Seconds(PlanOn(rig, model, options).value());
    while (rig.cards.size() < 4) {
      const std::string card =
          rig.cards.empty() || Below(3) > 0 ? RandomCard() : rig.cards.back();
      rig.cards.push_back(card);
      SCOPED_TRACE(absl::StrCat(round, ": ", absl::StrJoin(rig.cards, ",")));
      ASSERT_OK_AND_ASSIGN(const Planned planned, PlanOn(rig, model, options));
      EXPECT_LE(Seconds(planned), before * (1 + 1e-6));
      faster += Seconds(planned) < 0.99 * before ? 1 : 0;
      before = Seconds(planned);

      EXPECT_LE(RamShortfall(planned.plan, Rig(rig)), 0);
      for (const internal::WorkerPlan& worker : planned.plan.workers()) {
        hosted += worker.part() == internal::WorkerPlan::EXPERTS ? 1 : 0;
        if (!worker.has_cuda()) continue;
        EXPECT_LE(DeviceBytes(worker.budget()), CardRoom(worker.cuda().card()));
      }
    }
  }
  EXPECT_GT(faster, 60);
  EXPECT_GT(hosted, 20);
}

// The least time of any split by layer that flags can spell out.
double BruteForce(const Offer& offer, const ModelSpec& model,
                  const PlanOptions& options, int layers_left) {
  if (layers_left == 0) {
    const absl::StatusOr<Planned> planned = MakePlan(model, {offer}, options);
    return planned.ok() ? Seconds(*planned) : 1e9;
  }
  double best = 1e9;
  for (int d = -1; d < offer.cards.cards_size(); ++d) {
    const std::string name = d < 0 ? "cpu" : absl::StrCat("cuda:", d);
    if (std::ranges::count(options.devices, name) > 0) continue;
    for (int count = 1; count <= layers_left; ++count) {
      PlanOptions more = options;
      more.devices.push_back(name);
      more.layer_shares.push_back(count);
      best =
          std::min(best, BruteForce(offer, model, more, layers_left - count));
    }
  }
  return best;
}

TEST_F(SearchPlannerTest, EqualsBruteForceOverOrdersAndCuts) {
  int by_layer = 0;
  for (int round = 0; round < 12; ++round) {
    const ModelSpec model = DenseModel(3 + Below(3));
    ImaginedRig rig = {.cards = {RandomCard(), RandomCard()}};
    if (round % 3 == 0) rig.cards.push_back(RandomCard());
    SCOPED_TRACE(absl::StrJoin(rig.cards, ","));
    const Offer offer = Rig(rig);
    const PlanOptions options = {.context_tokens = 4096};
    const double best = BruteForce(offer, model, options, model.layers());
    const Planned found = MakePlan(model, {offer}, options).value();
    EXPECT_LE(Seconds(found), best * (1 + 1e-6));
    // Only a split by tensor can do better than all of those.
    if (found.plan.workers_size() > found.plan.stages_size()) continue;
    EXPECT_NEAR(Seconds(found), best, best * 1e-6);
    ++by_layer;
  }
  EXPECT_GE(by_layer, 6);
}

TEST_F(SearchPlannerTest, EqualsBruteForceOverHostedLayers) {
  for (int round = 0; round < 12; ++round) {
    const ModelSpec model = MoeModel(3 + Below(3));
    const ImaginedRig rig = {.cards = {RandomCard()}};
    SCOPED_TRACE(rig.cards[0]);
    const Offer offer = Rig(rig);
    PlanOptions options = {.context_tokens = 4096};
    const double found = Seconds(MakePlan(model, {offer}, options).value());
    double best = 1e9;
    for (int hosted = 0; hosted <= model.layers(); ++hosted) {
      options.hosted_layers = hosted;
      best = std::min(best, BruteForce(offer, model, options, model.layers()));
    }
    EXPECT_NEAR(found, best, best * 1e-6);
  }
}

TEST_F(SearchPlannerTest, NoPredictionExceedsTheBandwidth) {
  const ModelSpec model = DenseModel(8);
  const auto bytes =
      static_cast<double>(FootprintOf(model, {0, 8}).weight_bytes);
  for (int round = 0; round < 30; ++round) {
    ImaginedRig rig = {.cards = {"p100", "p100"}, .nvlink = round % 2 == 0};
    for (int n = Below(3); n > 0; --n) rig.cards.push_back(RandomCard());
    const Offer offer = Rig(rig);
    const Planned planned =
        MakePlan(model, {offer}, {.optimize = "decode"}).value();
    double peak = offer.topology.nodes[0].rates.peak_bytes_per_second;
    for (const Gpu& gpu : offer.topology.gpus) {
      peak += gpu.rates.peak_bytes_per_second;
    }
    EXPECT_LT(planned.forecast.decode.tokens_per_second(), peak / bytes);
    EXPECT_LT(planned.forecast.prefill.tokens_per_second(),
              planned.plan.capacity().step_rows() * peak / bytes);
  }
}

TEST_F(SearchPlannerTest, EachGoalGetsItsOwnBest) {
  const auto forecast = [](const char* goal) {
    return PlanOn({.cards = {"p100:x4", "p100:x4"}}, DenseModel(32),
                  {.context_tokens = 4096, .optimize = goal})
        ->forecast;
  };
  // Sums over narrow links cost a prompt more than they gain.
  EXPECT_GT(forecast("decode").decode.tokens_per_second(),
            1.1 * forecast("prefill").decode.tokens_per_second());
  EXPECT_GT(forecast("prefill").prefill.tokens_per_second(),
            1.3 * forecast("decode").prefill.tokens_per_second());
  EXPECT_GE(forecast("throughput").prefill.tokens_per_second(),
            forecast("decode").prefill.tokens_per_second());
  EXPECT_THAT(MessageOf(PlanOn({}, DenseModel(2), {.optimize = "speed"})),
              HasSubstr("one of balanced, decode, prefill, throughput"));
}

TEST_F(SearchPlannerTest, TheContextGrowsWhileItCostsLittle) {
  ModelSpec model = DenseModel(32);  // 128 KiB a token.
  model.trained_context = 131072;
  const auto context = [&](const char* card) {
    return PlanOn({.cards = {card}}, model)->plan.capacity().sequence_tokens();
  };
  EXPECT_EQ(context("v100-32"), 131072);
  EXPECT_EQ(context("v100"), 65536);
  EXPECT_EQ(context("v100:6G"), 8192);
  EXPECT_EQ(context("v100:4G"), 4096);
}

TEST_F(SearchPlannerTest, SlowCoresAreLeftAloneUnlessThreadsAskForThem) {
  const ImaginedRig rig = {.cards = {"p100:1G"}, .cpus = {"ultra9-285k"}};
  for (const ModelSpec& model : {DenseModel(12), MoeModel(6)}) {
    const internal::Plan plan = PlanOn(rig, model)->plan;
    ASSERT_EQ(plan.workers_size(), 2);
    const internal::CpuDevice& cpu =
        plan.workers(plan.workers(0).has_cpu() ? 0 : 1).cpu();
    EXPECT_THAT(cpu.cpus(), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7));
    EXPECT_THAT(cpu.threads(), testing::AnyOf(7, 8));
  }
  const internal::Plan plan =
      PlanOn({.cpus = rig.cpus}, DenseModel(2), {.threads = 20})->plan;
  EXPECT_EQ(plan.workers(0).cpu().threads(), 20);
  EXPECT_THAT(plan.workers(0).cpu().cpus(), ElementsAre());
}

TEST_F(SearchPlannerTest, EachSocketReadsItsOwnMemory) {
  const internal::Plan plan =
      PlanOn({.cpus = {"e5-2680v4", "e5-2680v4"}}, DenseModel(12))->plan;
  ASSERT_EQ(plan.workers_size(), 2);
  for (const internal::WorkerPlan& worker : plan.workers()) {
    EXPECT_EQ(worker.part(), internal::WorkerPlan::TENSORS);
    EXPECT_EQ(worker.cpu().threads(), 14);
    EXPECT_EQ(worker.cpu().cpus_size(), 28);
  }
  EXPECT_NE(plan.workers(0).cpu().cpus(0), plan.workers(1).cpu().cpus(0));
}

TEST_F(SearchPlannerTest, TheDrafterGoesWhereItDisplacesTooMuch) {
  ModelSpec model = DenseModel(4);
  model.drafter = {.projection = ShapeOnly(4096, 8192),
                   .block = model.blocks[0]};
  const auto plan = [&](const char* card, PlanOptions::Drafting drafting) {
    return PlanOn({.cards = {card}}, model,
                  {.context_tokens = 1024, .drafting = drafting})
        .value();
  };
  using enum PlanOptions::Drafting;
  EXPECT_EQ(plan("v100:2G", kAuto).plan.drafting(), internal::Plan::MTP);
  EXPECT_EQ(plan("v100:850M", kMtp).plan.drafting(), internal::Plan::MTP);
  const Planned tight = plan("v100:850M", kAuto);
  EXPECT_EQ(tight.plan.drafting(), internal::Plan::NONE);
  EXPECT_THAT(tight.notices, ElementsAre(HasSubstr("Drafting is off")));
}

auto DroppedFlags(const Planned& planned) {
  return std::ranges::count_if(planned.notices, [](const std::string& notice) {
    return absl::StrContains(notice, "For now");
  });
}

int LayersOnCpus(const internal::Plan& plan) {
  int layers = 0;
  for (const internal::WorkerPlan& worker : plan.workers()) {
    if (worker.has_cpu())
      layers += worker.layers().end() - worker.layers().begin();
  }
  return layers;
}

TEST_F(SearchPlannerTest, ADrafterThatWasNotAskedForTakesNothingAway) {
  const ModelSpec plain = DenseModel(8);
  ModelSpec model = plain;
  model.drafter = {.projection = ShapeOnly(4096, 8192),
                   .block = model.blocks[0]};
  const PlanOptions cases[] = {
      {},
      {.layer_shares = {1, 1}},
      {.context_tokens = 1024, .split_mode = "tensor"},
      {.layer_shares = {1, 3}, .context_tokens = 1024}};
  int kept = 0;
  int dropped = 0;
  for (const PlanOptions& options : cases) {
    for (int mib = 600; mib < 1900; mib += 50) {
      SCOPED_TRACE(absl::StrCat("case ", &options - cases, ", ", mib));
      const ImaginedRig rig = {.cards = {2, absl::StrCat("p100:", mib, "M")}};
      const Planned want = PlanOn(rig, plain, options).value();
      const Planned got = PlanOn(rig, model, options).value();
      const bool drafts = got.plan.drafting() == internal::Plan::MTP;
      ++(drafts ? kept : dropped);
      EXPECT_EQ(DroppedFlags(got), DroppedFlags(want));
      EXPECT_LE(LayersOnCpus(got.plan), LayersOnCpus(want.plan));
      const internal::Capacity& sizes = want.plan.capacity();
      EXPECT_GE(got.plan.capacity().sequence_tokens(), sizes.sequence_tokens());
      EXPECT_GE(got.plan.capacity().step_rows(),
                std::min(sizes.step_rows(), 256));
    }
  }
  EXPECT_GT(kept, 20);
  EXPECT_GT(dropped, 20);
}

TEST_F(SearchPlannerTest, NorDoesAnEncoder) {
  ModelSpec model = DenseModel(8);  // 1 GiB, and as much for 32,768 tokens.
  model.encoder = {
      .path = "mmproj.gguf", .weight_bytes = kGiB, .card_weight_bytes = kGiB};
  const PlanOptions named = {.encoder_path = "mmproj.gguf"};
  const auto place = [&](const ImaginedRig& rig, const PlanOptions& options) {
    const internal::Plan plan = PlanOn(rig, model, options).value().plan;
    return plan.workers(plan.encoder().worker()).name();
  };
  EXPECT_EQ(place({.cards = {"v100:3G"}}, {}), "cpu");
  EXPECT_EQ(place({.cards = {"v100:3G"}}, named), "cuda:0");
  // Only the card has room for it, and then the context may grow.
  const ImaginedRig little_ram = {.cards = {"v100"}, .memory_bytes = kGiB / 2};
  EXPECT_EQ(place(little_ram, {}), "cuda:0");
  EXPECT_EQ(PlanOn(little_ram, model)->plan.capacity().sequence_tokens(),
            32768);

  const ImaginedRig small = {.memory_bytes = 2 * kGiB};
  ASSERT_OK_AND_ASSIGN(const Planned blind, PlanOn(small, model));
  EXPECT_FALSE(blind.plan.has_encoder());
  EXPECT_THAT(blind.notices, ElementsAre(HasSubstr("Images are off")));
  EXPECT_TRUE(absl::IsResourceExhausted(PlanOn(small, model, named).status()));
}

TEST_F(SearchPlannerTest, FlagsThatAreSaidToFitDo) {
  const ModelSpec model = DenseModel(32);  // 3.8 GiB, and 4 at this context.
  const Offer offer = Rig({.memory_bytes = 6 * kGiB});
  const PlanOptions options = {.context_tokens = 32768};
  ASSERT_TRUE(
      absl::IsResourceExhausted(MakePlan(model, {offer}, options).status()));
  EXPECT_THAT(FindFlagsThatFit(model, {offer}, options),
              ElementsAre("-c 16384", "-ctk q8_0 -ctv q8_0"));
  EXPECT_THAT(FindFlagsThatFit(DenseModel(64), {offer}, options),
              ElementsAre());
}

}  // namespace
}  // namespace motley
