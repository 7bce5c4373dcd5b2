#ifndef MOTLEY_COORDINATOR_SCHEDULER_SCHEDULER_LOAD_H_
#define MOTLEY_COORDINATOR_SCHEDULER_SCHEDULER_LOAD_H_

#include <cstdint>
#include <vector>

namespace motley {

struct SlotLoad {
  bool busy = false;
  // Of the request that it has, or else of its last. The id is 0 before any.
  int64_t request = 0;
  int prompt_tokens = 0;
  int cached_tokens = 0;  // A part of those.
  int generated_tokens = 0;
};

// How busy the scheduler is, and what it has done since it started.
struct SchedulerLoad {
  int running_requests = 0;
  int waiting_requests = 0;
  int cache_tokens_in_use = 0;  // By running requests.
  int steps_in_flight = 0;
  std::vector<SlotLoad> slots;
  // What the cache has in host memory: checkpoints, and copies of pages.
  int64_t spilled_bytes = 0;

  int64_t prompt_tokens = 0;  // Computed, not taken from the cache.
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;
  int64_t drafts = 0;  // That were checked.
  int64_t accepted_drafts = 0;
  int64_t steps = 0;
  int64_t step_sequences = 0;  // Summed over those.
  int64_t draft_steps = 0;     // Those of the sequences that checked drafts.
  int longest_sequence = 0;
  int64_t ended_requests = 0;
  // Sums over their TokenOutcomes. The first is without cached tokens.
  int64_t ended_prompt_tokens = 0;
  int64_t ended_generated_tokens = 0;
  double prompt_seconds = 0;
  double generation_seconds = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_SCHEDULER_LOAD_H_
