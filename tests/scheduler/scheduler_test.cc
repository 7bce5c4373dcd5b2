#include "coordinator/scheduler/scheduler.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "tests/scheduler/rig.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(SchedulerTest, QueuesChunksOfALonePromptButNeverAheadOfAStream) {
  Rig rig(kRoomy);
  rig.Submit({.prompt = Tokens(200, 1)});
  EXPECT_THAT(rig.Shapes(),
              ElementsAre(ElementsAre(64), ElementsAre(64), ElementsAre(64)));
  for (int i = 0; i < 4; ++i) rig.Advance();
  rig.Submit({.prompt = Tokens(200, 2)});
  EXPECT_THAT(rig.Shapes(), ElementsAre(ElementsAre(1, 63)));
}

TEST(SchedulerTest, StreamsShareOneStepOrSpreadOverTheLanes) {
  for (const int lanes : {1, 2}) {
    Rig rig(RoomyBut([&](auto& limits) { limits.lanes = lanes; }));
    for (int i = 0; i < 4; ++i) {
      rig.Submit({.prompt = {i, i}});
      rig.Send();
    }
    for (int i = 0; i < 9; ++i) rig.Advance();
    EXPECT_EQ(rig.Shapes(), std::vector(lanes, std::vector(4 / lanes, 1)));
  }
}

TEST(SchedulerTest, AShortPromptPassesALongOneThatIsStillSureOfHalf) {
  Rig rig(RoomyBut([](auto& limits) { limits.max_steps_in_flight = 1; }));
  rig.Submit({.prompt = Tokens(290, 1)});
  rig.Submit({.prompt = Tokens(100, 2)});
  rig.Submit({.prompt = Tokens(20, 3)});
  EXPECT_THAT(rig.Shapes(), ElementsAre(ElementsAre(20, 12, 32)));
}

TEST(SchedulerTest, ALongPromptLeavesAStreamShortPausesWhereThatCostsLittle) {
  const struct {
    const char* name;
    int step_ms, row_ms, longest_pause_ms, least_tokens;
    double most_seconds;  // Alone, the last two take 20.
  } cases[] = {
      {"a quick device", 10, 0, 10, 8, 0.1},
      {"a slow one", 20, 5, 400, 60, 20 * 1.15},
      {"one whose long steps cost much at any size", 2000, 1, 2512, 100,
       20 * 1.4},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    Rig rig({.vocabulary = kVocabulary,
             .slots = 2,
             .pages = 300,
             .sequence_tokens = 5000,
             .step_rows = 512});
    rig.step_time = [&](int rows) {
      return absl::Milliseconds((rows > 1 ? c.step_ms : 10) + c.row_ms * rows);
    };
    rig.Ask({Tokens(512, 1), {}, 0});
    const auto stream = rig.Submit({.prompt = {2}});
    rig.Advance();
    const absl::Duration start = rig.now;
    const auto reader = rig.Submit({Tokens(4000, 3), {}, 1});
    while (!reader->outcome) {
      const absl::Duration before = rig.now;
      const size_t tokens = stream->answer.size();
      ASSERT_TRUE(rig.Advance());
      ASSERT_GT(stream->answer.size(), tokens);
      ASSERT_LE(rig.now - before, absl::Milliseconds(c.longest_pause_ms));
    }
    EXPECT_GE(std::ssize(stream->answer), c.least_tokens);
    EXPECT_LE(rig.now - start, absl::Seconds(c.most_seconds));
  }
}

TEST(SchedulerTest, AnImageLiesInAPlaneAndTextGoesOnBeyondItsLongerSide) {
  Rig rig(kRoomy);
  rig.Submit({.prompt = Tokens(12, 5),
              .sampler = {.presence_penalty = 1},
              .images = {{1, ImageOf(0, 2, 3)}, {8, ImageOf(1, 3, 1)}}});
  rig.Send();
  std::vector<std::vector<int>> got;
  for (const auto& [token, position] : rig.in_flight[0].rows) {
    const auto [time, y, x] = position.axes;
    got.push_back({token, time, y, x});
  }
  const std::vector<std::vector<int>> want = {
      {5, 0, 0, 0},  {-1, 1, 1, 1}, {-1, 1, 1, 2}, {-1, 1, 1, 3},
      {-1, 1, 2, 1}, {-1, 1, 2, 2}, {-1, 1, 2, 3}, {5, 4, 4, 4},
      {-1, 5, 5, 5}, {-1, 5, 6, 5}, {-1, 5, 7, 5}, {5, 8, 8, 8}};
  EXPECT_EQ(got, want);
  EXPECT_THAT(rig.in_flight[0].sequences[0].recent_tokens,
              ElementsAre(5, 5, 5));
}

TEST(SchedulerTest, TheCacheTellsImagesApart) {
  Rig rig(kRoomy);
  std::vector<int> cached;
  for (const int id : {0, 1, 0}) {
    const auto client = rig.Submit({.prompt = Tokens(100, 1),
                                    .max_tokens = 9,
                                    .images = {{63, ImageOf(id, 2, 2)}}});
    rig.Drain();
    EXPECT_EQ(client->answer, AnswerTo(SeenIn(client->request), 9));
    cached.push_back(client->outcome->cached_tokens);
  }
  EXPECT_THAT(cached, ElementsAre(0, 32, 96));
}

TEST(SchedulerTest, AReadoutMayFillTheContextAndReusesOnlyWhatComesBefore) {
  Rig rig(kRoomy);
  const Tokens prompt(kRoomy.sequence_tokens, 1);
  for (const auto& [first, want_cached] :
       {std::pair(0, 0), {70, 64}, {299, 288}, {0, 0}}) {
    const auto client = rig.Submit(
        {.prompt = prompt, .readout = PromptReadout{.first_token = first}});
    rig.Drain();
    EXPECT_EQ(client->vectors, VectorsOf(prompt, first));
    EXPECT_EQ(client->outcome->cached_tokens, want_cached);
  }
}

TEST(SchedulerTest, DraftsSaveSteps) {
  for (const bool model_drafts : {true, false}) {
    Rig rig(RoomyBut([&](auto& limits) {
      limits.draft_rows = limits.least_drafts = 3;
      limits.model_drafts = model_drafts;
    }));
    const auto client = rig.Submit({.prompt = {1}});
    int steps = 0;
    while (rig.Advance()) ++steps;
    EXPECT_EQ(client->answer, AnswerTo({1}, 299));
    EXPECT_EQ(steps, 299 - client->outcome->accepted_drafts);
    EXPECT_EQ(rig.rows_sent, steps + client->outcome->drafts);
    EXPECT_LT(steps, model_drafts ? 130 : 260);
  }
}

TEST(SchedulerTest, SaysWhyARequestEnded) {
  Rig rig(kRoomy);
  const auto limited = rig.Submit({.prompt = {1}, .max_tokens = 2});
  const auto endless = rig.Submit({.prompt = Tokens(290, 1)});
  const auto stopped = rig.Submit({.prompt = {1}, .max_tokens = 2});
  stopped->stop_after = 2;
  rig.Drain();
  EXPECT_EQ(limited->outcome->cause, EndCause::kMaxTokens);
  EXPECT_EQ(endless->outcome->cause, EndCause::kContextFull);
  EXPECT_EQ(endless->outcome->generated_tokens, 10);
  EXPECT_EQ(stopped->outcome->cause, EndCause::kSinkStopped);
}

TEST(SchedulerTest, SendsThePenaltiesWindowOnlyWhenItCounts) {
  Rig rig(kRoomy);
  rig.Submit({{1, 2, 3}, {.penalty_window = 2, .presence_penalty = 1}});
  rig.Submit({{1, 2, 3}, {.penalty_window = 2}});
  rig.Send();
  EXPECT_THAT(rig.in_flight[0].sequences[0].recent_tokens, ElementsAre(2, 3));
  EXPECT_THAT(rig.in_flight[0].sequences[1].recent_tokens, ElementsAre());
}

TEST(SchedulerTest, AnErrorEndsItsOwnSequenceAndARestartNone) {
  Rig rig(RoomyBut([](auto& limits) { limits.slots = 2; }));
  const auto broken = rig.Submit({.prompt = {1}});
  const auto running = rig.Submit({.prompt = Tokens(40, 2)});
  const auto waiting = rig.Submit({.prompt = Tokens(40, 2), .max_tokens = 4});
  rig.Send();
  StepResult result = {rig.scheduler.epoch(), 1, {{}, {{{5}}}}};
  result.sequences[0] = {.error_code = absl::StatusCode::kInternal,
                         .error = "NaN"};
  EXPECT_THAT(MessageOf(rig.scheduler.Complete(result)),
              HasSubstr("out of turn"));
  result.id = 0;
  ASSERT_OK(rig.scheduler.Complete(result));
  EXPECT_EQ(broken->outcome->error, absl::InternalError("NaN"));
  EXPECT_FALSE(running->outcome);

  rig.scheduler.Restart(Scheduler::Blame::kStepsInFlight);
  EXPECT_FALSE(running->outcome);
  rig.Drain();  // The step from before the restart comes back first.
  EXPECT_EQ(running->outcome->generated_tokens, 260);
  EXPECT_EQ(waiting->answer, AnswerTo(Tokens(40, 2), 4));
}

TEST(SchedulerTest, RefusesWhatItCannotRun) {
  const struct {
    TokenRequest request;
    const char* want;
  } cases[] = {
      {{}, "empty"},
      {{Tokens(300, 1)}, "300 tokens"},
      {{{1, kVocabulary}}, "token id 1000"},
      {{{-1}}, "token id -1"},
      {{{1}, {.logit_biases = {{kVocabulary, 1}}}}, "logit_bias"},
      {{{1}, {.repeat_penalty = 0}}, "repeat_penalty is 0"},
      {{{1}, {.top_p = 1.5}}, "top_p is 1.5"},
      {{{1}, {.temperature = NAN}}, "temperature"},
      {{{1}, {.top_logprobs = kMaxTopLogprobs + 1}}, "log-probabilities"},
      {{.prompt = {1, 1}, .images = {{0, ImageOf(0, 1, 2)}}}, "Text must"},
      {{.prompt = {1}, .readout = PromptReadout{.first_token = 1}}, "outside"},
      {{.prompt = {1}, .readout = PromptReadout{Readout::kLogits}}, "logits"},
  };
  Rig rig(kRoomy);
  for (const auto& c : cases) {
    EXPECT_THAT(MessageOf(rig.scheduler.Submit(c.request, nullptr)),
                HasSubstr(c.want));
  }
  for (int i = 0; i < kRoomy.max_waiting + kRoomy.slots; ++i) rig.Submit({{1}});
  EXPECT_TRUE(
      absl::IsResourceExhausted(rig.scheduler.Submit({{1}}, nullptr).status()));
}

// No page has leaked if new conversations can fill the pool and host memory,
// but for a page of each to work with, and are all found again.
void AuditPages(Rig& rig) {
  if (rig.limits.checkpoints > 0) return;
  const int count = rig.limits.pages + rig.limits.host_pages - 3;
  const auto cached = [&](int i) {
    return rig.Ask({Tokens(kPageTokens + 1, 100 + i), {}, 0})
        ->outcome->cached_tokens;
  };
  for (int i = 0; i < count; ++i) cached(i);
  for (int i = 0; i < count; ++i) ASSERT_EQ(cached(i), kPageTokens) << i;
}

TEST(SchedulerTest, AnyTrafficGetsTheAnswersThatItWouldGetAlone) {
  int64_t cached_tokens = 0;
  int64_t accepted_drafts = 0;
  int runs_that_computed_twice = 0;
  for (uint32_t seed = 0; seed < 250; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int n) { return static_cast<int>(random() % n); };
    const int slots = 1 + below(5);
    const int lanes = 1 + below(3);
    Rig rig({.vocabulary = kVocabulary,
             .slots = slots,
             .pages = 5 + below(10),
             .checkpoints = below(2) * (2 + below(5)) * slots,
             .sequence_tokens = 5 * kPageTokens,
             .step_rows = 1 + below(90),
             .lanes = lanes,
             .max_steps_in_flight = lanes + below(3),
             .logit_rows = 1 + below(40),
             .draft_rows = below(kMaxDrafts + 1),
             .least_drafts = kMaxDrafts,
             .model_drafts = below(2) == 0,
             .host_pages = below(3) * below(12),
             .host_memory_lasts = below(4) > 0});
    rig.step_time = [&](int rows) {
      return absl::Milliseconds(rows * below(30));
    };

    std::vector<std::shared_ptr<Client>> clients;
    for (int event = 0; event < 300; ++event) {
      if (below(15) == 0) {
        // Two runs of two tokens, so that prompts often begin alike.
        Tokens prompt(1 + below(100), below(2));
        prompt.resize(prompt.size() + below(50), below(2));
        TokenRequest request = {prompt, {}, below(100), below(4) > 0};
        const int size = static_cast<int>(prompt.size());
        request.message_starts = {0, size / 2, size - below(size / 2 + 1)};
        if (size > 45 && below(3) == 0) {
          request.images = {{28, ImageOf(below(2), 3, 4)}};
        }
        if (below(5) == 0) {
          request.readout = {static_cast<Readout>(below(2)), below(size)};
        }
        clients.push_back(rig.Submit(request));
        rig.Send();
      } else if (below(60) == 0 && !clients.empty()) {
        rig.scheduler.Cancel(clients[random() % clients.size()]->id);
      } else if (below(80) == 0) {
        rig.Send();
        rig.Crash();
      } else {
        rig.Advance();
      }
    }
    rig.Drain();

    int64_t rows_needed = 0;
    for (const auto& client : clients) {
      ASSERT_TRUE(client->outcome);
      const Tokens prompt = SeenIn(client->request);
      rows_needed += std::ssize(prompt);
      if (const auto readout = client->request.readout) {
        std::vector<float> want = VectorsOf(prompt, readout->first_token);
        if (!client->outcome->error.ok()) want.resize(client->vectors.size());
        ASSERT_EQ(client->vectors, want);
        continue;
      }
      const int room = 5 * kPageTokens - static_cast<int>(prompt.size());
      const int count = absl::IsCancelled(client->outcome->error)
                            ? client->outcome->generated_tokens
                            : std::min(*client->request.max_tokens, room);
      ASSERT_EQ(client->answer, AnswerTo(prompt, count));
      cached_tokens += client->outcome->cached_tokens;
      rows_needed += count + client->outcome->drafts;
      accepted_drafts += client->outcome->accepted_drafts;
    }
    runs_that_computed_twice += rig.rows_sent > rows_needed ? 1 : 0;
    ASSERT_EQ(rig.scheduler.load().cache_tokens_in_use, 0);
    AuditPages(rig);
  }
  // The traffic did reach the cache, and did run out of pages.
  EXPECT_GT(cached_tokens, 0);
  EXPECT_GT(accepted_drafts, 0);
  EXPECT_GT(runs_that_computed_twice, 0);
}

}  // namespace
}  // namespace motley
