#ifndef MOTLEY_COORDINATOR_SCHEDULER_SCHEDULER_LIMITS_H_
#define MOTLEY_COORDINATOR_SCHEDULER_SCHEDULER_LIMITS_H_

#include <cstdint>

namespace motley {

// The plan's figures; plan.proto explains them.
struct SchedulerLimits {
  int vocabulary = 0;
  int slots = 0;
  int pages = 0;
  int checkpoints = 0;  // With any, the model is recurrent.
  int sequence_tokens = 0;
  int step_rows = 0;
  int lanes = 1;
  int max_steps_in_flight = 1;
  int logit_rows = 0;
  int draft_rows = 0;
  int least_drafts = 0;
  bool model_drafts = false;  // Otherwise they come from repeats.
  int max_waiting = 512;

  int host_pages = 0;
  // Of a page and of a checkpoint, on all workers together.
  int64_t page_bytes = 0;
  int64_t state_bytes = 0;
  // Whether workers that start again get the host memory of those before them.
  bool host_memory_lasts = false;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_SCHEDULER_LIMITS_H_
