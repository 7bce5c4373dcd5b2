// Plans that divide layers by tensor or by expert.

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

using ::testing::HasSubstr;

constexpr int kAll = PlanOptions::kAllLayers;

Machine TwoSockets() {
  return {.cores = 8,
          .memory_bytes = 64 * kGiB,
          .nodes = {{{0, 1, 2, 3}, 4}, {{4, 5, 6, 7}, 4}}};
}

// Such as "cpu:0 EXPERTS 0-4 t3s@0": its layers, threads, whether it spins, and
// the first CPU that it is held to.
std::string Summary(const internal::Plan& plan) {
  std::vector<std::string> parts;
  for (const internal::WorkerPlan& w : plan.workers()) {
    std::string& part = parts.emplace_back(absl::StrFormat(
        "%s %s %d-%d", w.name(), internal::WorkerPlan::Part_Name(w.part()),
        w.layers().begin(), w.layers().end()));
    if (!w.has_cpu()) continue;
    absl::StrAppend(&part, " t", w.cpu().threads(), w.cpu().spins() ? "s" : "");
    if (!w.cpu().cpus().empty()) absl::StrAppend(&part, "@", w.cpu().cpus(0));
  }
  return absl::StrJoin(parts, ", ");
}

TEST(SplitPlannerTest, PlacesPartsAndSharesCores) {
  const struct {
    const char* name;
    std::vector<int> cards;
    PlanOptions options;
    const char* want;
    const char* notice = "";
  } cases[] = {
      {"cards by tensor",
       {8192, 8192},
       {.split_mode = "tensor"},
       "cuda:0 TENSORS 0-12, cuda:1 TENSORS 0-12"},
      {"CPUs divide the cores as they divide the work",
       {},
       {.devices = {"cpu", "cpu"}, .layer_shares = {3, 1}, .split_mode = "row"},
       "cpu TENSORS 0-12 t6s, cpu TENSORS 0-12 t2s"},
      {"and sleep if there are too few",
       {},
       {.devices = {"cpu", "cpu"}, .threads = 5, .split_mode = "tensor"},
       "cpu TENSORS 0-12 t5, cpu TENSORS 0-12 t5"},
      {"what the cards cannot hold",
       {2048, 2048},
       {.split_mode = "tensor", .hosted_layers = 0},
       "cpu LAYERS 0-5 t8s, cuda:0 TENSORS 5-12, cuda:1 TENSORS 5-12",
       "The CPU takes 5 of the 12"},
      {"a part that does not fit",
       {64},
       {.devices = {"cpu", "cuda:0"},
        .split_mode = "tensor",
        .hosted_layers = 0},
       "cpu LAYERS 0-12 t8s",
       "Give it a smaller share with -ts"},
      {"shares that do not fit",
       {8192, 2048},
       {.layer_shares = {1, 1}, .split_mode = "row", .hosted_layers = 0},
       "cuda:0 TENSORS 0-12, cuda:1 TENSORS 0-12",
       "-ts is dropped"},
      {"too few experts off the card",
       {2048},
       {.hosted_layers = 3},
       "cuda:0 LAYERS 0-12, cpu:0 EXPERTS 0-12 t3s@0, cpu:1 EXPERTS 0-12 t3s@4",
       "raised from 3 to 12"},
      {"hosts divide -t, and never take more than there is",
       {2048},
       {.threads = 16, .hosted_layers = kAll},
       "cuda:0 LAYERS 0-12, cpu:0 EXPERTS 0-12 t3s@0, cpu:1 EXPERTS 0-12 "
       "t3s@4"},
      {"nothing to divide",
       {8192},
       {.split_mode = "tensor"},
       "cuda:0 LAYERS 0-12",
       "Ignoring -sm: there is only one device"},
      {"a host a socket, which leave the card a core",
       {2048},
       {.hosted_layers = kAll},
       "cuda:0 LAYERS 0-12, cpu:0 EXPERTS 0-12 t3s@0, cpu:1 EXPERTS 0-12 "
       "t3s@4"},
      {"the same hosts for two stages",
       {4096, 4096},
       {.layer_shares = {1, 1}, .hosted_layers = 7},
       "cuda:0 LAYERS 0-6, cuda:1 LAYERS 6-12, cpu:0 EXPERTS 0-7 t3s@0, "
       "cpu:1 EXPERTS 0-7 t3s@4"},
      {"a named node",
       {2048},
       {.expert_hosts = {"CPU:1"}},
       "cuda:0 LAYERS 0-12, cpu:1 EXPERTS 0-12 t4s@4"},
      {"a CPU keeps its own experts",
       {8192},
       {.gpu_layers = 7, .hosted_layers = 4},
       "cpu LAYERS 0-6 t8s, cuda:0 LAYERS 6-12"},
      {"no card to keep them off",
       {},
       {.hosted_layers = kAll},
       "cpu LAYERS 0-12 t8s",
       "Ignoring --cpu-moe: every layer runs on the CPU"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    ASSERT_OK_AND_ASSIGN(
        const Planned planned,
        MakePlan(MoeModel(12), TwoSockets(), Cards(c.cards), c.options));
    EXPECT_EQ(Summary(planned.plan), c.want);
    EXPECT_THAT(absl::StrJoin(planned.notices, "\n"), HasSubstr(c.notice));
    EXPECT_EQ(planned.notices.empty(), *c.notice == '\0');
  }
}

TEST(SplitPlannerTest, HostsSpanNodesWhenAnExpertHasFewerBlocks) {
  Machine machine = TwoSockets();
  machine.nodes = {{{0, 1}, 2}, {{2, 3}, 2}, {{4, 5}, 2}, {{6, 7}, 2}};
  ASSERT_OK_AND_ASSIGN(
      const Planned planned,
      MakePlan(MoeModel(4), machine, Cards({2048}), {.hosted_layers = kAll}));
  EXPECT_EQ(
      Summary(planned.plan),
      "cuda:0 LAYERS 0-4, cpu:0 EXPERTS 0-4 t3s@0, cpu:2 EXPERTS 0-4 t3s@4");
  EXPECT_THAT(planned.plan.workers(2).cpu().cpus(),
              testing::ElementsAre(4, 5, 6, 7));
}

TEST(SplitPlannerTest, RandomPlansHoldEachWeightAndFitTheirCards) {
  std::mt19937 random(3);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  for (int round = 0; round < 150; ++round) {
    SCOPED_TRACE(round);
    const ModelSpec model = MoeModel(1 + below(8));
    std::vector<int> sizes(below(4));
    for (int& size : sizes) size = 64 + below(3000);
    PlanOptions options = {.split_mode = below(3) == 0 ? "layer" : "tensor"};
    for (int n = below(2) * below(5); n > 0; --n) {
      options.devices.push_back(below(3) == 0 ? "cpu"
                                              : absl::StrCat("cuda:", n - 1));
      if (round % 3 == 0) options.layer_shares.push_back(below(4));
    }
    options.expert_hosts.assign(below(2) * below(4), "cpu");
    if (below(2) == 0) options.hosted_layers = below(10);
    if (below(3) == 0) options.gpu_layers = below(10);
    ASSERT_OK_AND_ASSIGN(const Planned planned,
                         MakePlan(model, TwoSockets(), Cards(sizes), options));

    int hidden = 0;
    int tokens = 0;
    for (const internal::Stage& stage : planned.plan.stages()) {
      for (const internal::StageMember& member : stage.members()) {
        tokens += member.tokens().end() - member.tokens().begin();
        for (const internal::LayerShare& layer : member.layers()) {
          hidden += layer.routed_hidden().end() - layer.routed_hidden().begin();
        }
      }
    }
    EXPECT_EQ(hidden, 512 * model.layers());
    EXPECT_EQ(tokens, model.vocabulary());
    for (const internal::WorkerPlan& worker : planned.plan.workers()) {
      if (worker.has_cuda()) {
        EXPECT_LE(DeviceBytes(worker.budget()), CardRoom(worker.cuda().card()));
      } else {
        EXPECT_GE(worker.cpu().threads(), 1);
      }
    }
  }
}

TEST(SplitPlannerTest, RefusesWithTheRemedy) {
  const std::pair<PlanOptions, const char*> cases[] = {
      {{.expert_hosts = {"cuda:0"}}, "such as cpu,cpu"},
      {{.expert_hosts = {"cpu:2"}}, "the last NUMA node is cpu:1"},
      {{.hosted_layers = -1}, "--n-cpu-moe is -1"},
  };
  for (const auto& [options, want] : cases) {
    EXPECT_THAT(
        MessageOf(MakePlan(MoeModel(12), TwoSockets(), Cards({2048}), options)),
        HasSubstr(want));
  }
}

}  // namespace
}  // namespace motley
