#ifndef MOTLEY_WORKER_STEP_LOOP_H_
#define MOTLEY_WORKER_STEP_LOOP_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "transport/channel.h"
#include "transport/step.h"
#include "transport/turn.h"
#include "worker/stage.h"

namespace motley {

// A worker's life after loading: take a step, run it, pass it on. The last
// stage samples, so logits never cross a link. The first stage that passes on a
// NaN for a sequence signs the step, so that the fault can be traced.
class StepLoop {
 public:
  struct Links {
    uint32_t epoch = 0;
    int stage = 0;
    bool traces = false;  // Whether to keep slices.
    std::unique_ptr<Channel> input;
    // To each member of the next stage, or to the coordinator. None unless it
    // leads its stage.
    std::vector<std::unique_ptr<Channel>> outputs;
    // Instead, to those that a peer link brings the activations. They are told
    // of a step before it runs here, as it cannot end until they receive.
    std::vector<std::unique_ptr<Channel>> ahead;
    std::optional<Turn> turn;  // If other workers use the same cores.
    // If its stage has several members.
    const Board* board = nullptr;
    int sums_per_step = 0;
  };

  struct Totals {
    int64_t steps = 0;
    int64_t rows = 0;
    absl::Duration busy;  // With the step that is running.
    Loans::Totals loans;
    bool computing = false;
    uint32_t round = 0;  // The latest that it has arrived at on the board.
  };

  struct Slice {
    int64_t step = 0;
    absl::Time start;
    absl::Duration length;
    int rows = 0;
    int sequences = 0;
  };

  StepLoop(std::unique_ptr<Stage> stage, Links links);

  // Runs until something fails, and returns that.
  absl::Status Run();

  // Any thread may call these.
  const Links& links() const { return links_; }
  Totals totals() const;
  // The steps that have ended since the last call, or the first so many.
  std::vector<Slice> TakeSlices();

 private:
  absl::Status RunStep(Step step);
  void Count(const Slice& slice);

  const std::unique_ptr<Stage> stage_;
  Links links_;

  mutable absl::Mutex mutex_;
  Totals totals_ ABSL_GUARDED_BY(mutex_);
  std::vector<Slice> slices_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Time> busy_since_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace motley

#endif  // MOTLEY_WORKER_STEP_LOOP_H_
