#ifndef MOTLEY_WORKER_CAPACITY_H_
#define MOTLEY_WORKER_CAPACITY_H_

namespace motley {

// What a stage makes room for. The plan's message of this name has the details.
struct Capacity {
  int slots = 0;
  int pages = 0;
  int checkpoints = 0;
  int sequence_tokens = 0;
  int step_rows = 0;
  int draft_rows = 0;
  int logit_rows = 0;
  int host_pages = 0;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_CAPACITY_H_
