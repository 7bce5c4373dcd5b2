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
#include "coordinator/scheduler/page_pool.h"
#include "coordinator/scheduler/scheduler_load.h"
#include "coordinator/scheduler/sequence.h"
#include "coordinator/scheduler/token_request.h"
#include "transport/step.h"

namespace motley {

// Decides which rows go into each step. It has no thread and does no I/O: its
// owner feeds it requests and results, and sends the steps that it makes. One
// thread at a time may call.
//
// Requests start in the order in which they came. In each step, sequences that
// are generating come first and chunks of prompts fill what is left. When the
// pages run out, the youngest request goes back to the front of the queue and
// is computed again later. Its answer does not change, since no row's result
// depends on its batch and no draw on anything but the seed and the position.
//
// For the same reason drafts never change an answer. A draft is only a row that
// is computed early, and counts if the token drawn before it is the same.
class Scheduler {
 public:
  // The plan's figures; plan.proto explains them.
  struct Limits {
    int vocabulary = 0;
    int slots = 0;
    int pages = 0;
    int checkpoints = 0;
    int sequence_tokens = 0;
    int step_rows = 0;
    int lanes = 1;
    int max_steps_in_flight = 1;
    int logit_rows = 0;
    int draft_rows = 0;
    int least_drafts = 0;
    bool model_drafts = false;  // Otherwise they come from repeats.
    int max_waiting = 512;
  };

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
  // go on from the token at which they were. One that is blamed twice without
  // getting further runs alone, and ends with Internal if the workers then keep
  // dying at the same token. Returns whether one was so convicted.
  bool Restart(Blame blame);

  // The same, for workers with another plan. A request that does not fit it
  // ends with Unavailable, or with a full context if its answer has begun.
  void Replan(const Limits& limits);

  // Ends all requests with `error`.
  void FailAll(const absl::Status& error);

  // Ends the waiting requests with `error`.
  void FailWaiting(const absl::Status& error);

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
    std::optional<DraftPolicy::Timing> timing;  // If it has no prompt.
  };

  // A step that is being put together.
  struct Forming {
    Step step;
    std::vector<Sequence*> members;
    int generating = 0;  // Sequences that it is expected to have.
    int spare_drafts = 0;
    int spare_logit_rows = 0;
  };

  bool StepIsDue() const;
  bool TrySuspect(Forming& forming);
  Step Probe();
  void Accuse();
  absl::Status CheckFit(const Sequence& sequence) const;
  void GrowRunning();
  bool AdmitNext();
  int ChunkEnd(const Sequence& sequence, const Forming& forming) const;
  void AddRows(Sequence& sequence, Forming& forming);
  int DepthFor(const Sequence& sequence, int generating) const;
  void AddDrafts(Sequence& sequence, Forming& forming, StepSequence& part);
  int TakeRoom(Sequence& sequence, int guesses);
  void PublishPages(Sequence& sequence, StepSequence& part);
  void Launch(Forming& forming);
  void DeliverVectors(Sequence& sequence, Range indices,
                      absl::Span<const float> vectors);
  void DeliverTokens(Sequence& sequence, const Expected& expected,
                     const SequenceResult& result);
  std::optional<EndCause> Append(Sequence& sequence, const SampledToken& token);
  void Vacate(Sequence& sequence);
  void End(RequestId id, EndCause cause, const absl::Status& error);
  Sequence* Find(RequestId id);

  Limits limits_;
  PagePool pool_;
  std::vector<int> free_slots_;
  Queue running_;  // The oldest first, in both.
  Queue waiting_;
  std::deque<Flight> in_flight_;
  std::vector<float> embeddings_;  // Of the newest step.
  DraftPolicy draft_policy_;
  DraftOdds latest_odds_;

  uint32_t epoch_ = 1;
  bool epoch_has_result_ = false;
  int64_t steps_made_ = 0;
  RequestId requests_made_ = 0;
  SchedulerLoad totals_;  // Only what counts from the start.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_SCHEDULER_H_
