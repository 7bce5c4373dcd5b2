#include "worker/proof/stopwatch.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/status.h"

namespace motley::proof {

absl::StatusOr<double> SecondsPerCall(
    double run_seconds, absl::FunctionRef<void()> enqueue,
    absl::FunctionRef<absl::Status()> finish) {
  using Clock = std::chrono::steady_clock;
  int calls = 1;
  const auto run = [&]() -> absl::StatusOr<double> {
    const Clock::time_point start = Clock::now();
    for (int call = 0; call < calls; ++call) enqueue();
    RETURN_IF_ERROR(finish());
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  // The first call may have to load code.
  absl::StatusOr<double> cold = run();
  if (!cold.ok() || run_seconds == 0) return cold;

  for (;; calls *= 2) {
    ASSIGN_OR_RETURN(const double seconds, run());
    if (seconds >= run_seconds) break;
  }
  double runs[3];
  for (double& seconds : runs) {
    ASSIGN_OR_RETURN(seconds, run());
  }
  std::ranges::sort(runs);
  return runs[1] / calls;
}

absl::StatusOr<double> TimeYardstick(
    double run_seconds, absl::StatusOr<std::unique_ptr<cuda::Yardstick>> made) {
  ASSIGN_OR_RETURN(const auto yardstick, std::move(made));
  return SecondsPerCall(
      run_seconds, [&] { yardstick->Enqueue(); },
      [&] { return yardstick->Finish(); });
}

}  // namespace motley::proof
