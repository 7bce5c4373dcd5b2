// The scheduler against a mock model whose next token is a hash of all that it
// finds in its pages and its recurrent state. Any slip in the books changes the
// answer.

#include "coordinator/scheduler/scheduler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <functional>
#include <random>

#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Tokens = std::vector<int32_t>;

constexpr int kVocabulary = 1000;

uint32_t Mix(uint32_t hash, uint32_t value) {
  return (hash ^ hash >> 13) * 2654435761U + value + 1;
}

// What the mock model says when nothing is in its way.
Tokens AnswerTo(const Tokens& prompt, int count) {
  uint32_t hash = 0;
  for (const int32_t token : prompt) hash = Mix(hash, token);
  Tokens answer(count);
  for (int32_t& token : answer) {
    token = static_cast<int32_t>(hash % kVocabulary);
    hash = Mix(hash, token);
  }
  return answer;
}

class MockModel {
 public:
  explicit MockModel(const Scheduler::Limits& limits)
      : pages_(limits.pages),
        tables_(limits.slots),
        states_(limits.slots),
        checkpoints_(limits.checkpoints) {}

  StepResult Run(const Step& step) {
    for (const StepSequence& s : step.sequences) {
      tables_.at(s.slot).resize(s.first_page);
      std::ranges::copy(s.pages, std::back_inserter(tables_[s.slot]));
      if (s.first_index == 0) states_[s.slot] = 0;
      if (s.restore_checkpoint == kNoCheckpoint) continue;
      states_[s.slot] = checkpoints_.at(s.restore_checkpoint);
    }
    auto row = step.rows.begin();
    for (const StepSequence& s : step.sequences) {
      for (int i = s.first_index; i < s.first_index + s.rows; ++i, ++row) {
        EXPECT_EQ(row->position.axes[0], i);
        Cached(s.slot, i) = row->token;
        states_[s.slot] = Mix(states_[s.slot], row->token);
      }
    }
    StepResult result = {step.epoch, step.id};
    for (const StepSequence& s : step.sequences) {
      uint32_t hash = 0;
      for (int i = 0; i < s.first_index + s.rows; ++i) {
        hash = Mix(hash, Cached(s.slot, i));
      }
      EXPECT_TRUE(checkpoints_.empty() || states_[s.slot] == hash);
      if (s.save_checkpoint != kNoCheckpoint) {
        checkpoints_.at(s.save_checkpoint) = states_[s.slot];
      }
      result.sequences.emplace_back().tokens.assign(
          s.output_rows, {static_cast<int32_t>(hash % kVocabulary)});
    }
    return result;
  }

 private:
  int32_t& Cached(int slot, int index) {
    return pages_.at(
        tables_[slot].at(index / kPageTokens))[index % kPageTokens];
  }

  std::vector<std::array<int32_t, kPageTokens>> pages_;
  std::vector<Tokens> tables_;
  std::vector<uint32_t> states_;
  std::vector<uint32_t> checkpoints_;
};

struct Client : TokenSink {
  bool OnToken(const SampledToken& token) override {
    EXPECT_FALSE(outcome);
    answer.push_back(token.token);
    return std::ssize(answer) != stop_after;
  }
  void OnEnd(const TokenOutcome& end) override {
    EXPECT_FALSE(outcome);
    outcome = end;
  }

  RequestId id = 0;
  TokenRequest request;
  int stop_after = -1;
  Tokens answer;
  std::optional<TokenOutcome> outcome;
};

class Rig {
 public:
  explicit Rig(const Scheduler::Limits& given)
      : limits(given), scheduler(given), model_(given) {}

  std::shared_ptr<Client> Submit(const TokenRequest& request) {
    auto client = std::make_shared<Client>();
    client->request = request;
    client->id = scheduler.Submit(request, client).value();
    return client;
  }

  void Send() {
    while (std::optional<Step> step = scheduler.NextStep()) {
      EXPECT_LE(std::ssize(step->rows), limits.step_rows);
      rows_sent += std::ssize(step->rows);
      in_flight.push_back(*std::move(step));
    }
    EXPECT_LE(std::ssize(in_flight), limits.max_steps_in_flight);
  }

  // Finishes the oldest step, if there is one.
  bool Advance() {
    Send();
    if (in_flight.empty()) return false;
    EXPECT_OK(scheduler.Complete(model_.Run(in_flight.front())));
    in_flight.pop_front();
    return true;
  }

  void Drain() {
    for (int steps = 0; Advance(); ++steps) ASSERT_LT(steps, 100000);
  }

  // The rows of each sequence in each step that is in flight.
  std::vector<std::vector<int>> Shapes() {
    Send();
    std::vector<std::vector<int>> shapes;
    for (const Step& step : in_flight) {
      shapes.emplace_back();
      for (const auto& s : step.sequences) shapes.back().push_back(s.rows);
    }
    return shapes;
  }

  const Scheduler::Limits limits;
  Scheduler scheduler;
  std::deque<Step> in_flight;
  int64_t rows_sent = 0;

 private:
  MockModel model_;
};

constexpr Scheduler::Limits kRoomy = {.vocabulary = kVocabulary,
                                      .slots = 4,
                                      .pages = 40,
                                      .sequence_tokens = 300,
                                      .step_rows = 64,
                                      .max_steps_in_flight = 3};

Scheduler::Limits RoomyBut(const std::function<void(Scheduler::Limits&)>& set) {
  Scheduler::Limits limits = kRoomy;
  set(limits);
  return limits;
}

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

TEST(SchedulerTest, ReusesWholePagesAndOnHybridsOnlyUpToACheckpoint) {
  const struct {
    const char* name;
    int checkpoints, shared_tokens, tokens;
    bool use_cache;
    int want;
  } cases[] = {
      {"next turn", 0, 128, 150, true, 128},
      {"the same prompt still needs logits", 0, 128, 128, true, 96},
      {"an edit", 0, 70, 150, true, 64},
      {"switched off", 0, 128, 150, false, 0},
      {"hybrid, next turn with another ending", 2, 123, 150, true, 96},
      {"hybrid, an edit before the checkpoint", 2, 70, 150, true, 0},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    Rig rig(RoomyBut([&](auto& l) { l.checkpoints = c.checkpoints; }));
    rig.Submit({.prompt = Tokens(128, 1), .max_tokens = 0});
    rig.Drain();
    Tokens prompt(c.shared_tokens, 1);
    prompt.resize(c.tokens, 2);
    const auto client = rig.Submit({prompt, {}, 3, c.use_cache});
    rig.Drain();
    EXPECT_EQ(client->outcome->cached_tokens, c.want);
    EXPECT_EQ(rig.rows_sent, 128 + c.tokens - c.want + 2);
    EXPECT_EQ(client->answer, AnswerTo(prompt, 3));
  }
}

TEST(SchedulerTest, AHybridLearnsWherePromptsPart) {
  Rig rig(RoomyBut([](auto& l) { l.slots = 1, l.checkpoints = 2; }));
  std::vector<int> cached;
  for (int question = 2; question < 6; ++question) {
    Tokens prompt(100, 1);
    prompt.resize(200, question);
    const auto client = rig.Submit({prompt, {}, 3});
    rig.Drain();
    EXPECT_EQ(client->answer, AnswerTo(prompt, 3));
    cached.push_back(client->outcome->cached_tokens);
  }
  EXPECT_THAT(cached, ElementsAre(0, 0, 96, 96));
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

TEST(SchedulerTest, AnErrorEndsItsOwnSequenceAndARestartAllThatRun) {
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

  rig.scheduler.Restart(absl::UnavailableError("died"));
  EXPECT_EQ(running->outcome->error, absl::UnavailableError("died"));
  rig.Drain();  // The step from before the restart comes back first.
  EXPECT_EQ(waiting->outcome->cached_tokens, 0);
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
  };
  Rig rig(kRoomy);
  for (const auto& c : cases) {
    EXPECT_THAT(MessageOf(rig.scheduler.Submit(c.request, nullptr)),
                HasSubstr(c.want));
  }
  for (int i = 0; i < Scheduler::kMaxWaiting; ++i) rig.Submit({{1}});
  EXPECT_TRUE(
      absl::IsResourceExhausted(rig.scheduler.Submit({{1}}, nullptr).status()));
}

TEST(SchedulerTest, AnyTrafficGetsTheAnswersThatItWouldGetAlone) {
  int64_t cached_tokens = 0;
  int runs_that_computed_twice = 0;
  for (uint32_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](int n) { return static_cast<int>(random() % n); };
    const int slots = 1 + below(5);
    const int lanes = 1 + below(3);
    Rig rig({.vocabulary = kVocabulary,
             .slots = slots,
             .pages = 5 + below(10),
             .checkpoints = below(2) * 2 * slots,
             .sequence_tokens = 5 * kPageTokens,
             .step_rows = 1 + below(90),
             .lanes = lanes,
             .max_steps_in_flight = lanes + below(3)});

    std::vector<std::shared_ptr<Client>> clients;
    for (int event = 0; event < 300; ++event) {
      if (below(15) == 0) {
        // Two runs of two tokens, so that prompts often begin alike.
        Tokens prompt(1 + below(100), below(2));
        prompt.resize(prompt.size() + below(50), below(2));
        clients.push_back(rig.Submit({prompt, {}, below(100), below(4) > 0}));
        rig.Send();
      } else if (below(60) == 0 && !clients.empty()) {
        rig.scheduler.Cancel(clients[random() % clients.size()]->id);
      } else {
        rig.Advance();
      }
    }
    rig.Drain();

    int64_t rows_needed = 0;
    for (const auto& client : clients) {
      ASSERT_TRUE(client->outcome);
      const Tokens& prompt = client->request.prompt;
      const int room = 5 * kPageTokens - static_cast<int>(prompt.size());
      const int count = absl::IsCancelled(client->outcome->error)
                            ? client->outcome->generated_tokens
                            : std::min(*client->request.max_tokens, room);
      ASSERT_EQ(client->answer, AnswerTo(prompt, count));
      cached_tokens += client->outcome->cached_tokens;
      rows_needed += std::ssize(prompt) + count;
    }
    runs_that_computed_twice += rig.rows_sent > rows_needed ? 1 : 0;
    ASSERT_EQ(rig.scheduler.load().cache_tokens_in_use, 0);
  }
  // The traffic did reach the cache, and did run out of pages.
  EXPECT_GT(cached_tokens, 0);
  EXPECT_GT(runs_that_computed_twice, 0);
}

}  // namespace
}  // namespace motley
