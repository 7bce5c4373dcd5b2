// Plans across several machines.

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
using ::testing::Ge;
using ::testing::HasSubstr;
using ::testing::Lt;

Machine Own() { return {.cores = 4, .memory_bytes = 16 * kGiB}; }

Offer Host(const char* name, int cores, int gib,
           const std::vector<int>& cards = {}) {
  return {name, {.cores = cores, .memory_bytes = gib * kGiB}, Cards(cards)};
}

Offer Lending(Offer offer, std::vector<std::string> devices, int threads) {
  offer.devices = std::move(devices);
  offer.threads = threads;
  return offer;
}

// Such as "a/cpu@1 0-4 t3s": its machine, layers and threads, and whether it
// spins or waits its turn.
std::string Placement(const internal::Plan& plan) {
  std::vector<std::string> parts;
  for (const internal::WorkerPlan& w : plan.workers()) {
    std::string& part = parts.emplace_back(
        absl::StrFormat("%s@%d %d-%d", w.name(), w.machine(),
                        w.layers().begin(), w.layers().end()));
    if (!w.has_cpu()) continue;
    absl::StrAppend(&part, " t", w.cpu().threads(), w.cpu().spins() ? "s" : "",
                    w.cpu().takes_turns() ? "w" : "");
  }
  return absl::StrCat(absl::StrJoin(parts, ", "), "; ", plan.lanes());
}

TEST(HostPlannerTest, BudgetsEachDeviceAgainstItsOwnMachine) {
  const struct {
    const char* name;
    std::vector<Offer> others;
    PlanOptions options;
    const char* want;
    const char* notice = "";
  } cases[] = {
      {"CPUs by speed, each a lane on all of its cores",
       {Host("a", 8, 32), Host("b", 2, 48)},
       {},
       "cpu@0 0-4 t4s, a/cpu@1 4-11 t8s, b/cpu@2 11-12 t2s; 3"},
      {"cards wherever they are",
       {Host("a", 8, 32, {4096}), Host("b", 2, 48, {8192})},
       {},
       "a/cuda:0@1 0-4, b/cuda:0@2 4-12; 2"},
      {"each machine has its own -t, and only its own workers take turns",
       {Lending(Host("a", 8, 32), {"cpu", "cpu"}, 5)},
       {.layer_shares = {1, 1, 1}, .threads = 3},
       "cpu@0 0-4 t3s, a/cpu@1 4-8 t5w, a/cpu@1 8-12 t5w; 2"},
      {"named, in any order and case",
       {Host("a", 8, 32, {4096}), Host("b", 2, 48)},
       {.devices = {"b", "cpu", "A/CUDA0"}, .layer_shares = {3, 2, 1}},
       "b/cpu@2 0-6 t2s, cpu@0 6-10 t4s, a/cuda:0@1 10-12; 3"},
      {"by tensor",
       {Host("a", 8, 32)},
       {.devices = {"cpu", "a/cpu", "a/cpu"}, .split_mode = "tensor"},
       "cpu@0 0-12 t4, a/cpu@1 0-12 t4, a/cpu@1 0-12 t4; 1"},
      {"expert hosts get no layers",
       {Host("a", 8, 32), Host("b", 2, 48)},
       {.expert_hosts = {"a/cpu", "a/cpu", "b"}},
       "cpu@0 0-12 t4, a/cpu:0@1 0-12 t4, a/cpu:0@1 0-12 t4, b/cpu:0@2 0-12 "
       "t2; 1"},
      {"experts stay beside their card",
       {Host("a", 8, 32, {4096})},
       {.hosted_layers = 5},
       "a/cuda:0@1 0-12, a/cpu:0@1 0-5 t7s; 1"},
      {"only what is lent",
       {Lending(Host("a", 8, 32, {4096, 4096}), {"cuda:1"}, 1)},
       {.devices = {"a/cuda:0", "a/cuda:1", "a/cpu"}},
       "a/cuda:1@1 0-12; 1",
       "a/cpu is dropped: the --devices of its `motley worker`"},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    ASSERT_OK_AND_ASSIGN(
        const Planned planned,
        MakePlan(MoeModel(12, 16), Own(), {}, c.options, c.others));
    EXPECT_EQ(Placement(planned.plan), c.want);
    EXPECT_THAT(absl::StrJoin(planned.notices, "\n"), HasSubstr(c.notice));
  }
}

TEST(HostPlannerTest, TensorPartsFollowMemoryWhereItIsShort) {
  const Machine small = {.cores = 4, .memory_bytes = 2 * kGiB};
  ASSERT_OK_AND_ASSIGN(const Planned planned,
                       MakePlan(DenseModel(40), small, {},
                                {.split_mode = "tensor"}, {Host("a", 8, 8)}));
  EXPECT_NEAR(planned.plan.stages(0).members(0).tokens().end(), 32768 / 5.0, 1);
}

TEST(HostPlannerTest, MachinesTogetherHoldWhatNoneCouldAlone) {
  const ModelSpec model = DenseModel(188);  // 22 GiB.
  EXPECT_THAT(MessageOf(MakePlan(model, Own(), {}, {})),
              HasSubstr("this machine has 16.0 GiB"));
  EXPECT_OK(MakePlan(model, Own(), {}, {}, {Host("a", 8, 16)}));
  EXPECT_THAT(
      MessageOf(MakePlan(model, Own(), {}, {.layer_shares = {1, 1}},
                         {Host("a", 8, 8)})),
      HasSubstr("much: a has 8.0 GiB of memory. Give it a smaller share"));
}

TEST(HostPlannerTest, RefusesWhatIsNotThere) {
  const ModelSpec model = MoeModel(2, 16);
  const Offer others[] = {Lending(Host("a", 8, 8, {4096}), {"cuda:0"}, 1)};
  const auto refusal = [&](const PlanOptions& options, Offers offers) {
    return MessageOf(MakePlan(model, Own(), {}, options, offers));
  };
  EXPECT_THAT(refusal({.devices = {"b/cpu"}}, others),
              HasSubstr("the hosts that have joined are: a."));
  EXPECT_THAT(refusal({.devices = {"b/cpu"}}, {}),
              HasSubstr("Pass --listen-workers"));
  EXPECT_THAT(refusal({.devices = {"a/tpu"}}, others),
              HasSubstr("unknown entry \"a/tpu\""));
  EXPECT_THAT(refusal({.expert_hosts = {"a"}}, others),
              HasSubstr("a does not lend its CPU"));
}

TEST(HostPlannerTest, OnlyAnNcclThatIsDemandedTakesRoomFromTheModel) {
  const std::vector<Offer> others = {Host("a", 4, 16, {8192})};
  // The model fills both cards. What each then has left, beyond its margin.
  const auto spare_mib = [&](const char* transport) {
    const Planned planned = MakePlan(DenseModel(100), Own(), Cards({2048}),
                                     {.transport = transport}, others)
                                .value();
    std::vector<int64_t> spare;
    for (const internal::WorkerPlan& worker : planned.plan.workers()) {
      if (!worker.has_cuda()) continue;
      internal::Card card = worker.cuda().card();
      card.set_free_bytes(card.total_bytes());
      spare.push_back((CardRoom(card) - DeviceBytes(worker.budget())) / kMiB);
    }
    return spare;
  };
  EXPECT_THAT(spare_mib("auto"), ElementsAre(Lt(256), Lt(256)));
  EXPECT_THAT(spare_mib("nccl"), ElementsAre(Ge(256), Ge(512)));
}

}  // namespace
}  // namespace motley
