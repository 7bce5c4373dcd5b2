// One of the tests that `motley bench MODEL` runs.

#ifndef MOTLEY_CLI_BENCH_TRIAL_H_
#define MOTLEY_CLI_BENCH_TRIAL_H_

#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/engine/engine.h"

namespace motley {

struct Trial {
  // What one request holds in the end.
  int context() const { return depth + tokens + 2; }

  bool generates = false;  // Otherwise it reads a prompt.
  int tokens = 0;          // Of each client.
  int depth = 0;           // Tokens before those, which are not timed.
  int clients = 1;
};

struct TrialResult {
  double rate() const {
    return (rates[rates.size() / 2] + rates[(rates.size() - 1) / 2]) / 2;
  }

  std::vector<double> rates;  // Each round's tokens a second, ascending.
  double seconds = 0;         // Of all rounds.
  // Their busy_seconds, messages and bytes are those of the rounds alone.
  std::vector<WorkerStatus> workers;
  std::vector<LinkStatus> links;
};

// Times requests of random tokens. Fails if the workers restart meanwhile.
absl::StatusOr<TrialResult> RunTrial(Engine& engine, const Trial& trial,
                                     int rounds);

}  // namespace motley

#endif  // MOTLEY_CLI_BENCH_TRIAL_H_
