#ifndef MOTLEY_WORKER_PROOF_STOPWATCH_H_
#define MOTLEY_WORKER_PROOF_STOPWATCH_H_

#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/cuda/yardsticks.h"

namespace motley::proof {

// The seconds that what `enqueue` enqueues takes on a busy device: the median
// of three runs, each of enough calls to last `run_seconds` and one `finish`.
// Finding that number warms the device up. With 0 seconds it is one cold call.
absl::StatusOr<double> SecondsPerCall(double run_seconds,
                                      absl::FunctionRef<void()> enqueue,
                                      absl::FunctionRef<absl::Status()> finish);

// The same for a yardstick, if it could be made.
absl::StatusOr<double> TimeYardstick(
    double run_seconds, absl::StatusOr<std::unique_ptr<cuda::Yardstick>> made);

}  // namespace motley::proof

#endif  // MOTLEY_WORKER_PROOF_STOPWATCH_H_
