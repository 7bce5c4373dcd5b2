#include "coordinator/scheduler/draft_policy.h"

#include <algorithm>
#include <utility>

namespace motley {
namespace {

constexpr int kShortestPause = 4;
constexpr int kLongestPause = 128;
constexpr int kLongestHandedWait = 16;

// Moves an average a little towards a cost that may be an outlier.
void Learn(double seen, double& average) {
  average += (std::clamp(seen, 0.0, 1.0) - average) / 8;
}

}  // namespace

void DraftOdds::Record(int checked, int accepted) {
  if (checked == 0) {
    wait_ = std::max(wait_ - 1, 0);
    return;
  }
  constexpr double kKept = 0.92;
  hits_ = kKept * hits_ + accepted;
  misses_ = kKept * misses_ + (accepted < checked ? 1 : 0);
  pause_ =
      accepted > 0 ? 0 : std::clamp(2 * pause_, kShortestPause, kLongestPause);
  wait_ = pause_;
}

DraftOdds DraftOdds::Handed() const {
  DraftOdds odds = *this;
  odds.hits_ = 3 * chance();
  odds.misses_ = 3 - odds.hits_;
  odds.wait_ = std::min(wait_, kLongestHandedWait);
  return odds;
}

// Only neighbouring steps are compared, since the cost of all grows with the
// context and changes with the machine's load.
void DraftPolicy::Observe(const Timing& step) {
  if (step.checking <= absl::ZeroDuration()) return;
  if (step.draft_rounds > 0) {
    Learn(absl::FDivDuration(step.drafting, step.checking) *
              StepCost(step.rows) / step.draft_rounds,
          round_cost_);
  }
  const std::optional<Timing> before = std::exchange(previous_, step);
  if (!before || before->rows == step.rows) return;
  const auto [few, many] = std::minmax(
      *before, step, [](auto& a, auto& b) { return a.rows < b.rows; });
  // Solves StepCost(many.rows) / StepCost(few.rows) = ratio.
  const double ratio = absl::FDivDuration(many.checking, few.checking);
  const double divisor = (many.rows - 1) - ratio * (few.rows - 1);
  Learn(divisor > 0 ? (ratio - 1) / divisor : 1, row_cost_);
}

int DraftPolicy::Depth(const DraftOdds& odds, int sequences, int most) const {
  int best = 0;
  double best_rate = 1 / StepCost(sequences);
  double tokens = 1;
  double all_right = 1;
  for (int depth = 1; depth <= most; ++depth) {
    all_right *= odds.chance();
    tokens += all_right;
    const double rate =
        tokens / (StepCost(sequences * (depth + 1)) + round_cost_ * depth);
    if (rate <= best_rate) break;
    best = depth;
    best_rate = rate;
  }
  return best == 0 && most > 0 && odds.probe_is_due() ? 1 : best;
}

}  // namespace motley
