// How long workers are waited for.

#ifndef MOTLEY_COORDINATOR_SUPERVISOR_PATIENCE_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_PATIENCE_H_

#include <algorithm>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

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

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_PATIENCE_H_
