#ifndef MOTLEY_COORDINATOR_SCHEDULER_SCHEDULER_LOAD_H_
#define MOTLEY_COORDINATOR_SCHEDULER_SCHEDULER_LOAD_H_

#include <cstdint>

namespace motley {

// How busy the scheduler is, and what it has done since it started.
struct SchedulerLoad {
  int running_requests = 0;
  int waiting_requests = 0;
  int cache_tokens_in_use = 0;  // By running requests.
  int steps_in_flight = 0;

  int64_t prompt_tokens = 0;  // Computed, not taken from the cache.
  int64_t generated_tokens = 0;
  int64_t drafts = 0;  // That were checked.
  int64_t accepted_drafts = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_SCHEDULER_LOAD_H_
