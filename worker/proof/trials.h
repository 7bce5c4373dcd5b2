// Small seeded runs of each kernel, for comparing one backend with another.

#ifndef MOTLEY_WORKER_PROOF_TRIALS_H_
#define MOTLEY_WORKER_PROOF_TRIALS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "worker/proof/workbench.h"

namespace motley::proof {

struct Trial {
  std::string kernel;  // Completes "the kernel for".
  double limit = 0;    // The most that RelativeError() may be.
  absl::Status status;
  std::vector<float> values;
  int cols = 0;
};

// Every backend gets the same trials in the same order, up to the first whose
// status is not OK. It is an error only if there is no backend to try.
absl::StatusOr<std::vector<Trial>> RunTrials(const BackendMaker& make_backend);

// The length of a row's error over the length of the row, in the worst row.
// Infinite if a value is not finite.
double RelativeError(const Trial& got, const Trial& want);

}  // namespace motley::proof

#endif  // MOTLEY_WORKER_PROOF_TRIALS_H_
