#ifndef MOTLEY_COORDINATOR_SCHEDULER_STEP_BUILDER_H_
#define MOTLEY_COORDINATOR_SCHEDULER_STEP_BUILDER_H_

#include <list>
#include <vector>

#include "coordinator/scheduler/draft_policy.h"
#include "coordinator/scheduler/prefix_cache.h"
#include "coordinator/scheduler/prompt_pace.h"
#include "coordinator/scheduler/scheduler_limits.h"
#include "coordinator/scheduler/sequence.h"
#include "transport/step.h"

namespace motley {

// Shares out the rows of one step among running sequences, and moves them on:
// what it adds counts as sent.
class StepBuilder {
 public:
  // All must outlive it. `running` has the oldest first, and each has pages for
  // all its tokens.
  StepBuilder(const SchedulerLimits& limits, const DraftPolicy& draft_policy,
              PrefixCache& cache, std::list<Sequence>& running);

  // A row and drafts for this lane's part of the sequences that are generating.
  void AddStreams();
  // Chunks of prompts, the shortest first. The oldest is sure of half the room.
  void AddPrompts(const PromptPace& pace);
  // Up to `most` rows of one sequence, as far as there is room.
  void AddRows(Sequence& sequence, int most);

  // In the step's order.
  const std::vector<Sequence*>& members() const { return members_; }

  // It must have a member. The step's activations are put in `embeddings`.
  Step Finish(std::vector<float>& embeddings);

 private:
  int spare_rows() const {
    return limits_.step_rows - static_cast<int>(step_.rows.size());
  }
  int ChunkEnd(const Sequence& sequence, int most) const;
  int DepthFor(const Sequence& sequence) const;
  void AddDrafts(Sequence& sequence, StepSequence& part);
  int TakeRoom(Sequence& sequence, int guesses);

  const SchedulerLimits& limits_;
  const DraftPolicy& draft_policy_;
  PrefixCache& cache_;
  std::list<Sequence>& running_;
  const int streams_;       // In all lanes.
  const int lane_streams_;  // That this step is expected to have; at least 1.
  int spare_drafts_;
  int spare_logit_rows_;

  Step step_;
  std::vector<Sequence*> members_;
  std::vector<float> embeddings_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_STEP_BUILDER_H_
