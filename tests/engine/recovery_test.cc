// The decisions of recovery, without workers and without a clock.

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "coordinator/engine/leave_out.h"
#include "coordinator/engine/ledger.h"
#include "coordinator/supervisor/reports.h"
#include "coordinator/supervisor/watchdog.h"
#include "tests/coordinator/planner_cases.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using absl::Milliseconds;
using absl::Seconds;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using Kind = Component::Kind;

constexpr absl::Time kStart = absl::UnixEpoch();
constexpr Patience kPatience = {Seconds(8), Seconds(120)};

// Each list is a stage's workers, numbered from 0 on.
internal::Plan PlanOf(const std::vector<std::vector<int>>& stages) {
  internal::Plan plan;
  plan.set_width(10);
  for (const std::vector<int>& members : stages) {
    internal::Stage& stage = *plan.add_stages();
    for (const int member : members) {
      stage.add_members()->set_worker(member);
      plan.add_workers()->mutable_cpu();
    }
  }
  return plan;
}

internal::Statistics Pulse(int stage, int64_t steps, bool computing,
                           uint32_t round = 0) {
  internal::Statistics pulse;
  internal::SeatReport& seat = *pulse.add_seats();
  seat.set_stage(stage);
  seat.set_steps(steps);
  seat.set_computing(computing);
  seat.set_round(round);
  return pulse;
}

// Two workers under watch.
struct Watched {
  using Pulses = std::vector<std::optional<internal::Statistics>>;

  // Returns how many seconds it takes to find a hang, or 0 if none is found.
  double Run(const Pulses& pulses, int most_ticks = 7200) {
    for (int ticks = 1; ticks <= most_ticks; ++ticks) {
      for (int worker = 0; worker < 2; ++worker) {
        if (pulses[worker]) watchdog.NotePulse(worker, *pulses[worker]);
      }
      hang = watchdog.Tick();
      if (hang) return absl::ToDoubleSeconds(ticks * kPatience.tick());
    }
    return 0;
  }

  internal::Plan plan;
  Watchdog watchdog{plan, kPatience};
  std::optional<Watchdog::Hang> hang;
};

TEST(WatchdogTest, WaitsForIdleWorkersButNotForSilentOnes) {
  Watched w = {PlanOf({{0}, {1}})};
  EXPECT_EQ(w.Run({Pulse(0, 0, false), Pulse(1, 0, false)}), 0);
  EXPECT_EQ(w.Run({Pulse(0, 0, false), std::nullopt}), 8);
  EXPECT_THAT(*w.hang,
              FieldsAre(Fault::Symptom::kSilent, 1, "stopped answering"));
}

TEST(WatchdogTest, AStepThatAdvancesMayTakeAnyTime) {
  Watched w = {PlanOf({{0}, {1}})};
  w.watchdog.NoteSent();
  internal::Statistics working = Pulse(1, 0, true);
  working.set_progressed(true);
  EXPECT_EQ(w.Run({Pulse(0, 1, false), working}), 0);
  EXPECT_EQ(w.Run({Pulse(0, 1, false), Pulse(1, 0, true)}), 8);
  EXPECT_EQ(w.hang->symptom, Fault::Symptom::kStuck);
}

TEST(WatchdogTest, BlamesTheWorkerThatTheOthersWaitFor) {
  const struct {
    const char* name;
    Watched::Pulses pulses;
    std::optional<int> want;
  } kCases[] = {
      {"the only one in a step", {Pulse(0, 5, false), Pulse(1, 4, true)}, 1},
      {"the older step", {Pulse(0, 5, true), Pulse(1, 4, true)}, 1},
      {"the sender of a step", {Pulse(0, 4, true), Pulse(1, 4, true)}, 0},
      {"the late member", {Pulse(0, 4, true, 9), Pulse(0, 4, true, 8)}, 1},
      {"members without rounds", {Pulse(0, 4, true), Pulse(0, 4, true)}, {}},
      {"a step lost on its way", {Pulse(0, 5, false), Pulse(1, 4, false)}, {}},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.name);
    Watched w = {PlanOf({{0}, {1}})};
    w.watchdog.NoteSent();
    ASSERT_EQ(w.Run(c.pulses), 8.5);
    EXPECT_EQ(w.hang->worker, c.want);
  }
}

TEST(WatchdogTest, OnlyAStepOnItsWayToAnotherHostGetsLonger) {
  for (const bool computing : {true, false}) {
    Watched w = {PlanOf({{0}, {1}})};
    w.plan.mutable_workers(1)->set_machine(1);
    w.watchdog.NoteSent();
    EXPECT_EQ(w.Run({Pulse(0, 1, false), Pulse(1, 0, computing)}),
              computing ? 8.5 : 120.5);
  }
}

TEST(WatchdogTest, AStepThatArrivesLateHasAllItsTime) {
  Watched w = {PlanOf({{0}, {1}})};
  w.plan.mutable_workers(1)->set_machine(1);
  w.watchdog.NoteSent();
  ASSERT_EQ(w.Run({Pulse(0, 1, false), Pulse(1, 0, false)}, 40), 0);
  EXPECT_EQ(w.Run({Pulse(0, 1, false), Pulse(1, 0, true)}), 8.5);
}

TEST(WatchdogTest, AnEarlierStagesProgressHidesNoHang) {
  internal::Statistics working = Pulse(0, 1, true);
  working.set_progressed(true);
  Watched w = {PlanOf({{0}, {1}})};
  w.watchdog.NoteSent();
  EXPECT_EQ(w.Run({working, Pulse(1, 0, true)}), 8.5);
  EXPECT_EQ(w.hang->worker, 1);

  // But it may have the cores that a member of the later one waits for.
  internal::Statistics later = Pulse(1, 0, true);
  *later.add_seats() = Pulse(1, 0, false).seats(0);
  Watched waiting = {PlanOf({{0}, {1}})};
  waiting.watchdog.NoteSent();
  EXPECT_EQ(waiting.Run({working, later}), 0);
}

TEST(WatchdogTest, AWorkerMayStartSlowlyButNotForEver) {
  Watched w = {PlanOf({{0}})};
  absl::Duration waited;
  for (; !w.hang && waited < absl::Hours(1); waited += kPatience.tick()) {
    w.watchdog.NoteStarting(0);
    w.hang = w.watchdog.Tick();
  }
  EXPECT_EQ(waited, Seconds(128.5));
}

TEST(WatchdogTest, ALoadIsStuckOnlyIfNoWorkerAdvances) {
  Watched w = {PlanOf({{0, 1}})};
  w.watchdog.SetDuty(0, Watchdog::Duty::kLoading);
  w.watchdog.SetDuty(1, Watchdog::Duty::kAwaitingShare);
  const internal::Statistics still;
  EXPECT_EQ(w.Run({still, std::nullopt}), 0);
  w.watchdog.SetDuty(1, Watchdog::Duty::kLoading);
  EXPECT_EQ(w.Run({still, still}), 120.5);
  EXPECT_EQ(w.hang->worker, 1);
}

TEST(WatchdogTest, AnImageMustAdvanceToo) {
  Watched w = {PlanOf({{0}, {1}})};
  w.plan.mutable_encoder()->set_worker(1);
  w.watchdog.SetDuty(1, Watchdog::Duty::kEncoding);
  EXPECT_EQ(w.Run({Pulse(0, 0, false), Pulse(1, 0, false)}), 8.5);
  EXPECT_EQ(w.hang->how, "made no progress in an image for 8 s");
}

TEST(ReportsTest, CountsTrafficAndBusyTime) {
  const internal::Plan plan = PlanOf({{0}, {1, 2}});
  Reports reports(plan, {64 * kGiB});
  const auto report = [&](int worker, int stage, int milliseconds, int busy) {
    internal::Statistics pulse = Pulse(stage, 3, false);
    pulse.mutable_seats(0)->set_rows(7);
    pulse.mutable_seats(0)->set_sums_per_step(4 * stage);
    pulse.set_busy_nanoseconds(absl::ToInt64Nanoseconds(Milliseconds(busy)));
    reports.NotePulse(worker, pulse, kStart + Milliseconds(milliseconds));
  };
  report(0, 0, 0, 0);
  report(1, 1, 0, 0);
  report(1, 1, 1000, 250);
  report(1, 1, 1001, 251);  // Too soon to say much.
  EXPECT_THAT(
      reports.hops(),
      ElementsAre(
          FieldsAre("activations", ElementsAre(0, 1), "shm", "", 3, 280),
          FieldsAre("activations", ElementsAre(0, 2), "shm", "", 3, 280),
          FieldsAre("sums", ElementsAre(1, 2), "shm", "", 12, 1120)));
  const WorkerStatus& worker = reports.workers()[1];
  EXPECT_EQ(worker.stage, 1);
  EXPECT_EQ(worker.memory_bytes, 64 * kGiB);
  EXPECT_DOUBLE_EQ(worker.busy_seconds, 0.251);
  EXPECT_DOUBLE_EQ(worker.busy_fraction, 0.25);
}

Component Card(int index) {
  return {"cuda:" + std::to_string(index), Kind::kCard};
}
Component Cpu() { return {"cpu", Kind::kCpu}; }

TEST(LedgerTest, LeavesOutWhatKeepsFailing) {
  const struct {
    const char* name;
    Component component;
    // f: a fault after work. b: one without. g: a guilty request. n: a NaN.
    // _: a quiet hour.
    const char* events;
    bool out;
  } kCases[] = {
      {"a dead card", Card(0), "fbbb", true},
      {"not quite", Card(0), "bbfbb", false},
      {"a flaky card", Card(0), "ffffff", true},
      {"rare faults", Card(0), "fffff_fffff", false},
      {"slow loads that fail", Card(0), "b_b_b", true},
      {"a bad request, twice", Card(0), "bbffgbbffg", false},
      {"every request", Card(0), "gggggg", true},
      {"NaNs from a card", Card(0), "nnn", true},
      {"NaNs from a CPU", Cpu(), "nnnnnnnn", false},
      {"a CPU worker that is killed often", Cpu(), "ffffffffbbbbb", false},
      {"one that cannot start", Cpu(), "bbbbbb", true},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.name);
    Ledger ledger(Seconds(8));
    absl::Time now = kStart;
    for (const char event : absl::string_view(c.events)) {
      EXPECT_THAT(ledger.absences(), IsEmpty());
      now += event == '_' ? absl::Hours(1) : Seconds(1);
      if (event == 'f' || event == 'g') ledger.NoteWork();
      if (event == 'f' || event == 'b') {
        ledger.NoteFault(c.component, "", /*barren=*/event == 'b', now);
      }
      if (event == 'g') ledger.NoteGuiltyRequest(c.component, now);
      if (event == 'n') ledger.NoteNan(c.component, "", now);
    }
    EXPECT_EQ(!ledger.absences().empty(), c.out);
    EXPECT_EQ(ledger.revision() != 0, c.out);
  }
}

TEST(LedgerTest, TriesAgainEverMoreRarelyButSoonWithoutService) {
  Ledger ledger(Seconds(8));
  const auto wait = [&](bool has_service) {
    int seconds = 0;
    while (ledger.Due(has_service, kStart + Seconds(seconds)).empty()) {
      ++seconds;
    }
    return seconds;
  };
  ledger.LeaveOut({Card(0), "It is gone."}, kStart);
  ledger.LeaveOut({Card(0), "It is still gone."}, kStart + Seconds(20));
  std::vector<int> with;
  std::vector<int> without;
  for (int tries = 0; tries < 8; ++tries) {
    with.push_back(wait(true));
    without.push_back(wait(false));
    ledger.Readmit(Card(0), kStart);
    EXPECT_THAT(ledger.absences(), IsEmpty());
    ledger.NoteFault(Card(0), "", /*barren=*/true, kStart);
    ASSERT_EQ(ledger.absences().size(), 1);
  }
  EXPECT_THAT(with, ElementsAre(32, 64, 128, 256, 512, 1024, 2048, 2048));
  EXPECT_THAT(without, ElementsAre(1, 2, 4, 8, 16, 32, 32, 32));
}

TEST(LedgerTest, PutsUpOnlyWithWhatWorksAtTimes) {
  Ledger ledger(Seconds(8));
  ledger.LeaveOut({Card(0), "", /*flaky=*/true}, kStart);
  ledger.LeaveOut({Card(1), "", /*flaky=*/false}, kStart);
  EXPECT_TRUE(ledger.PutUpWithFlaky());
  EXPECT_THAT(ledger.absences(), ElementsAre(FieldsAre(Card(1), "", false)));
  EXPECT_FALSE(ledger.PutUpWithFlaky());
}

// On two cards here and one on the host "a", of which any two hold the model.
std::string DevicesWithout(const std::vector<Component>& components,
                           const PlanOptions& options, int ram_gib = 16) {
  const Machine machine = {.cores = 4, .memory_bytes = ram_gib * kGiB};
  std::vector<Offer> offers = {{"", machine, Cards({3000, 3000})},
                               {"a", machine, Cards({3000})}};
  for (int uuid = 0; Offer& offer : offers) {
    for (internal::Card& card : *offer.cards.mutable_cards()) {
      card.set_uuid(std::to_string(uuid++));
    }
  }
  std::vector<Absence> absences;
  absences.reserve(components.size());
  for (const Component& each : components) absences.push_back({each, "Gone."});
  PlanOptions small = options;
  small.context_tokens = 512;
  const absl::StatusOr<Planned> planned =
      MakePlanWithout(absences, DenseModel(24), offers, small);
  if (!planned.ok()) return absl::StatusCodeToString(planned.status().code());
  return absl::StrJoin(planned->plan.workers(), " ",
                       [](std::string* out, const internal::WorkerPlan& each) {
                         *out += each.name();
                       });
}

TEST(LeaveOutTest, PlansOnTheRestWhateverTheFlagsName) {
  const Component host = {"host a", Kind::kHost, 1};
  const PlanOptions all = {.devices = {"cuda:0", "cuda:1", "a"},
                           .layer_shares = {1, 1, 1}};
  EXPECT_EQ(DevicesWithout({}, all), "cuda:0 cuda:1 a/cuda:0");
  EXPECT_EQ(DevicesWithout({Card(0)}, all), "cuda:1 a/cuda:0");
  EXPECT_EQ(DevicesWithout({host}, all), "cuda:0 cuda:1");
  EXPECT_EQ(DevicesWithout({Card(1), host}, all), "cpu cuda:0");
  EXPECT_EQ(DevicesWithout({Card(0), Card(1), host}, all), "cpu");
  EXPECT_THAT(DevicesWithout({Card(0), host}, {.split_mode = "none"}),
              testing::HasSubstr("cuda:1"));
  EXPECT_EQ(DevicesWithout({host}, {.devices = {"a/cpu"}}), "cpu");
  EXPECT_EQ(DevicesWithout({Cpu()}, {.devices = {"cpu", "a/cpu"}}), "a/cpu");
}

TEST(LeaveOutTest, SaysSoIfNothingFits) {
  const Component host = {"host a", Kind::kHost, 1};
  EXPECT_EQ(DevicesWithout({Card(0), Card(1), host}, {}, /*ram_gib=*/1),
            "RESOURCE_EXHAUSTED");
  EXPECT_EQ(DevicesWithout({Cpu()}, {.devices = {"cpu"}}),
            "RESOURCE_EXHAUSTED");
}

}  // namespace
}  // namespace motley
