#include "cli/bench_trial.h"

#include <algorithm>
#include <memory>
#include <random>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "base/status.h"

namespace motley {
namespace {

// It lets the answer run on past any token.
class OutcomeSink final : public TokenSink {
 public:
  bool OnToken(const SampledToken& /*token*/) override { return true; }
  void OnEnd(const TokenOutcome& outcome) override {
    outcome_ = outcome;
    ended_.Notify();
  }

  const TokenOutcome& Await() const {
    ended_.WaitForNotification();
    return outcome_;
  }

 private:
  TokenOutcome outcome_;
  absl::Notification ended_;
};

// Random ones reach all experts, as a long text does.
void AddTokens(int count, uint32_t seed, const Engine& engine,
               std::vector<int32_t>& tokens) {
  std::mt19937 random(seed);
  for (int i = 0; i < count; ++i) {
    tokens.push_back(static_cast<int32_t>(random() % engine.info().vocabulary));
  }
}

// Returns the tokens a second of all clients together.
absl::StatusOr<double> RunRound(Engine& engine, const Trial& trial,
                                const std::vector<int32_t>& start, int round) {
  std::vector<std::shared_ptr<OutcomeSink>> sinks;
  for (int client = 0; client < trial.clients; ++client) {
    const uint32_t seed = 1 + round * trial.clients + client;
    TokenRequest request = {
        .prompt = start,
        .sampler = {.seed = seed},
        // The first token comes out of the prompt's last step.
        .max_tokens = 1 + (trial.generates ? trial.tokens : 0),
        .cache_prompt = !start.empty()};
    AddTokens(trial.generates ? 1 : trial.tokens, seed, engine, request.prompt);
    sinks.push_back(std::make_shared<OutcomeSink>());
    RETURN_IF_ERROR(engine.Submit(std::move(request), sinks.back()).status());
  }
  int tokens = 0;
  absl::Duration longest;
  for (const auto& sink : sinks) {
    const TokenOutcome& outcome = sink->Await();
    RETURN_IF_ERROR(outcome.error);
    tokens += trial.generates ? outcome.generated_tokens - 1
                              : outcome.prompt_tokens - outcome.cached_tokens;
    longest = std::max(longest, trial.generates ? outcome.generation_time
                                                : outcome.prompt_time);
  }
  return tokens / absl::ToDoubleSeconds(longest);
}

EngineStatus FreshStatus(Engine& engine) {
  engine.RefreshStatus();
  return engine.status();
}

}  // namespace

absl::StatusOr<TrialResult> RunTrial(Engine& engine, const Trial& trial,
                                     int rounds) {
  std::vector<int32_t> start;
  AddTokens(trial.depth, 0, engine, start);
  // This fills the cache to the depth, and touches what the rounds will use.
  const Trial warm_up = {.tokens = trial.generates ? 1 : trial.tokens};
  RETURN_IF_ERROR(RunRound(engine, warm_up, start, -2).status());

  const EngineStatus before = FreshStatus(engine);
  const absl::Time began = absl::Now();
  TrialResult result;
  for (int round = 0; round < rounds; ++round) {
    ASSIGN_OR_RETURN(result.rates.emplace_back(),
                     RunRound(engine, trial, start, round));
  }
  result.seconds = absl::ToDoubleSeconds(absl::Now() - began);
  std::ranges::sort(result.rates);

  EngineStatus after = FreshStatus(engine);
  if (after.restarts > 0 || after.workers.size() != before.workers.size() ||
      after.hops.size() != before.hops.size()) {
    return absl::AbortedError(
        "A worker failed, so the times mean nothing. `motley doctor` may say "
        "why.");
  }
  for (size_t i = 0; i < after.workers.size(); ++i) {
    after.workers[i].busy_seconds -= before.workers[i].busy_seconds;
  }
  for (size_t i = 0; i < after.hops.size(); ++i) {
    after.hops[i].messages -= before.hops[i].messages;
    after.hops[i].bytes -= before.hops[i].bytes;
  }
  result.workers = std::move(after.workers);
  result.links = std::move(after.hops);
  return result;
}

}  // namespace motley
