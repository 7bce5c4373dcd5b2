// How long workers are waited for.

#ifndef MOTLEY_COORDINATOR_SUPERVISOR_PATIENCE_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_PATIENCE_H_

#include <algorithm>
#include <array>
#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "transport/step.h"

namespace motley {

// Reads a time of up to an hour from an environment variable.
absl::StatusOr<absl::Duration> SecondsIn(const char* variable, int otherwise);

struct Patience {
  static absl::StatusOr<Patience> FromEnvironment();

  // Between two looks at the workers.
  absl::Duration tick() const {
    return std::min(hang / 16, absl::Milliseconds(500));
  }

  // For a sign of life or of progress: MOTLEY_HANG_SECONDS.
  absl::Duration hang;
  // For work that shows no progress and whose length is not known:
  // MOTLEY_STEP_SECONDS.
  absl::Duration step;
};

// A card shows nothing between the start of a step and its end, and neither
// does a network. This learns how long one plan's steps take, to tell a slow
// one from one that is stuck.
class StepPace {
 public:
  // In proportion to the step's arithmetic, roughly.
  static int64_t WorkOf(const Step& step);

  void NoteFinished(int64_t work, absl::Duration taken);
  // In case it was only slow, the next step of its size gets twice as long.
  void NoteGivenUp(int64_t work, absl::Duration waited);

  // How long such a step may show no progress.
  absl::Duration Allowance(int64_t work, const Patience& patience) const;

 private:
  struct Sample {
    int64_t work = 0;  // 0 if there is none.
    absl::Duration taken;
  };

  std::array<Sample, 64> latest_;  // By the number of bits in their work.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_PATIENCE_H_
