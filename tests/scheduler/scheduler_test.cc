#include "coordinator/scheduler/scheduler.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>
#include <random>

#include "tests/scheduler/mock_model.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

struct Client : TokenSink {
  bool OnToken(const SampledToken& token) override {
    EXPECT_FALSE(outcome);
    answer.push_back(token.token);
    return std::ssize(answer) != stop_after;
  }
  bool OnVector(absl::Span<const float> vector) override {
    EXPECT_EQ(vector.size(), 1);
    vectors.push_back(vector.front());
    return true;
  }
  void OnEnd(const TokenOutcome& end) override {
    EXPECT_FALSE(outcome);
    outcome = end;
  }

  RequestId id = 0;
  TokenRequest request;
  int stop_after = -1;
  Tokens answer;
  std::vector<float> vectors;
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
      step->activations = embeddings_.emplace_back(step->activations.begin(),
                                                   step->activations.end());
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
  std::deque<std::vector<float>> embeddings_;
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

// Images with other ids have other embeddings.
std::shared_ptr<EncodedImage> ImageOf(int id, int rows, int cols) {
  auto image = std::make_shared<EncodedImage>(EncodedImage{id, rows, cols});
  for (int cell = 0; cell < rows * cols; ++cell) {
    image->embeddings.push_back(static_cast<float>(kVocabulary * id + cell));
  }
  return image;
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
             .checkpoints = below(2) * 2 * slots,
             .sequence_tokens = 5 * kPageTokens,
             .step_rows = 1 + below(90),
             .lanes = lanes,
             .max_steps_in_flight = lanes + below(3),
             .logit_rows = 1 + below(40),
             .draft_rows = below(kMaxDrafts + 1),
             .least_drafts = kMaxDrafts,
             .model_drafts = below(2) == 0});

    std::vector<std::shared_ptr<Client>> clients;
    for (int event = 0; event < 300; ++event) {
      if (below(15) == 0) {
        // Two runs of two tokens, so that prompts often begin alike.
        Tokens prompt(1 + below(100), below(2));
        prompt.resize(prompt.size() + below(50), below(2));
        TokenRequest request = {prompt, {}, below(100), below(4) > 0};
        const int size = static_cast<int>(prompt.size());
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
  }
  // The traffic did reach the cache, and did run out of pages.
  EXPECT_GT(cached_tokens, 0);
  EXPECT_GT(accepted_drafts, 0);
  EXPECT_GT(runs_that_computed_twice, 0);
}

}  // namespace
}  // namespace motley
