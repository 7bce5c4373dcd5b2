#ifndef MOTLEY_COORDINATOR_SCHEDULER_SCHEDULER_H_
#define MOTLEY_COORDINATOR_SCHEDULER_SCHEDULER_H_

#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/scheduler/draft_policy.h"
#include "coordinator/scheduler/prefix_cache.h"
#include "coordinator/scheduler/prompt_pace.h"
#include "coordinator/scheduler/scheduler_limits.h"
#include "coordinator/scheduler/scheduler_load.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/token_request.h"
#include "transport/step.h"

namespace motley {

class StepBuilder;

// Decides which rows go into each step. It has no thread and does no I/O: its
// owner feeds it requests and results, and sends the steps that it makes. One
// thread at a time may call.
//
// Requests start in the order in which they came, but one whose start another
// is computing keeps its slot and waits for that. In each step, sequences that
// are generating come first and chunks of prompts follow. When the
// pages run out, the youngest request goes back to the front of the queue and
// is computed again later. Its answer does not change, since no row's result
// depends on its batch and no draw on anything but the seed and the position.
//
// For the same reason drafts never change an answer. A draft is only a row that
// is computed early, and counts if the token drawn before it is the same.
class Scheduler {
 public:
  using Limits = SchedulerLimits;

  // Whether a request may be what made the workers fail.
  enum class Blame : uint8_t { kNobody, kStepsInFlight };

  explicit Scheduler(const Limits& limits);

  uint32_t epoch() const { return epoch_; }
  SchedulerLoad load() const;

  // See Engine for both.
  absl::StatusOr<RequestId> Submit(TokenRequest request,
                                   std::shared_ptr<TokenSink> sink);
  void Cancel(RequestId id);

  // The next step, if one should go out now. It counts as sent. Call again
  // until there is none, after anything has happened. Its activations are valid
  // until then.
  std::optional<Step> NextStep();

  // Takes the result of the oldest step in flight, and passes its tokens on.
  // Drops one of an earlier epoch; any other mismatch is an error.
  absl::Status Complete(const StepResult& result);

  // The workers' state is gone: begins a new epoch, in which running requests
  // go on from the token at which they were. They first compute again what
  // host memory lacks, which is everything unless it lasts. One that is blamed
  // twice without getting further runs alone, and ends with Internal if the
  // workers then keep dying at the same token. Returns whether one was so
  // convicted.
  bool Restart(Blame blame);

  // The same, for workers with another plan. A request that does not fit it
  // ends with Unavailable, or with a full context if its answer has begun.
  void Replan(const Limits& limits);

  // Ends all requests with `error`.
  void FailAll(const absl::Status& error);

 private:
  using Queue = std::list<Sequence>;

  // A sequence in a step that is in flight.
  struct Expected {
    RequestId id = 0;
    int64_t seat = 0;  // By its first step.
    int tokens = 0;    // How many it had then; 0 if none is sampled for it.
    int drafts = 0;
    Range vectors;
    Range rows;  // As indices of its tokens, without drafts.
  };

  struct Flight {
    std::vector<Expected> sequences;
    absl::Time sent;
    bool fetches_pages = false;  // Then its time says little about its rows.
    int prompt_rows = 0;
    std::optional<DraftPolicy::Timing> timing;  // If there are none.
  };

  void ClearSlots();
  bool StepIsDue() const;
  void GrowRunning();
  void AdmitWaiting();
  bool AwaitsAnother(const Sequence& sequence, int cached_tokens);
  bool Admit(Queue::iterator sequence, const PrefixCache::Match& match);
  Step Launch(StepBuilder& builder);

  Step Probe();
  void Accuse();
  absl::Status CheckFit(const Sequence& sequence) const;

  void Observe(Flight& flight, const StepResult& result);
  void Deliver(const Expected& expected, const SequenceResult& result);
  void DeliverVectors(Sequence& sequence, Range indices,
                      absl::Span<const float> vectors);
  void DeliverTokens(Sequence& sequence, const Expected& expected,
                     const SequenceResult& result);
  std::optional<EndCause> Append(Sequence& sequence, const SampledToken& token);
  void Vacate(Sequence& sequence);
  void End(RequestId id, EndCause cause, const absl::Status& error);
  Sequence* Find(RequestId id);

  Limits limits_;
  PrefixCache cache_;
  std::vector<int> free_slots_;
  Queue running_;  // The oldest first, in both.
  Queue waiting_;
  std::deque<Flight> in_flight_;
  std::vector<float> embeddings_;  // Of the newest step.
  DraftPolicy draft_policy_;
  DraftOdds latest_odds_;
  PromptPace pace_;

  uint32_t epoch_ = 1;
  bool epoch_has_result_ = false;
  int64_t steps_made_ = 0;
  RequestId requests_made_ = 0;
  SchedulerLoad totals_;  // Only what counts from the start.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_SCHEDULER_H_
