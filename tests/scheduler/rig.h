// A scheduler that is joined to the mock model, and its clients.

#ifndef MOTLEY_TESTS_SCHEDULER_RIG_H_
#define MOTLEY_TESTS_SCHEDULER_RIG_H_

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tests/scheduler/mock_model.h"
#include "tests/support/status_matchers.h"

namespace motley {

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
    StepResult result = model_.Run(in_flight.front());
    result.busy_nanoseconds = absl::ToInt64Nanoseconds(
        step_time(static_cast<int>(in_flight.front().rows.size())));
    now += absl::Nanoseconds(result.busy_nanoseconds);
    EXPECT_OK(scheduler.Complete(result));
    finished_ = std::move(in_flight.front());
    in_flight.pop_front();
    return true;
  }

  // Some worker had not even finished the step whose result came last.
  void Crash() {
    in_flight.push_front(std::exchange(finished_, {}));
    model_.Crash(std::exchange(in_flight, {}));
    scheduler.Restart(Scheduler::Blame::kNobody);
  }

  // Runs it to its end, and checks its answer.
  std::shared_ptr<Client> Ask(const TokenRequest& request) {
    std::shared_ptr<Client> client = Submit(request);
    Drain();
    EXPECT_EQ(client->answer, AnswerTo(SeenIn(request), *request.max_tokens));
    return client;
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
  // By a step's rows.
  std::function<absl::Duration(int)> step_time = [](int) {
    return absl::ZeroDuration();
  };
  absl::Duration now;

 private:
  MockModel model_;
  Step finished_;
  std::deque<std::vector<float>> embeddings_;
};

inline constexpr Scheduler::Limits kRoomy = {.vocabulary = kVocabulary,
                                             .slots = 4,
                                             .pages = 40,
                                             .sequence_tokens = 300,
                                             .step_rows = 64,
                                             .max_steps_in_flight = 3};

inline Scheduler::Limits RoomyBut(
    const std::function<void(Scheduler::Limits&)>& set) {
  Scheduler::Limits limits = kRoomy;
  set(limits);
  return limits;
}

// Images with other ids have other embeddings.
inline std::shared_ptr<EncodedImage> ImageOf(int id, int rows, int cols) {
  auto image = std::make_shared<EncodedImage>(EncodedImage{id, rows, cols});
  for (int cell = 0; cell < rows * cols; ++cell) {
    image->embeddings.push_back(static_cast<float>(kVocabulary * id + cell));
  }
  return image;
}

}  // namespace motley

#endif  // MOTLEY_TESTS_SCHEDULER_RIG_H_
