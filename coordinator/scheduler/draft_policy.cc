#include "coordinator/scheduler/draft_policy.h"

#include <algorithm>
#include <utility>

namespace motley {
namespace {

// Moves an average a little towards a cost that may be an outlier.
void Learn(double seen, double& average) {
  average += (std::clamp(seen, -0.5, 1.0) - average) / 8;
}

}  // namespace

double DraftOdds::chance() const {
  constexpr double kHope = 0.3;  // In hits.
  return (hits_ + kHope) / (hits_ + kHope + misses_);
}

void DraftOdds::Fade(double kept) {
  hits_ *= kept;
  misses_ *= kept;
}

void DraftOdds::Record(int checked, int accepted) {
  Fade(checked > 0 ? 0.94 : 0.975);
  hits_ += accepted;
  if (accepted < checked) ++misses_;
}

DraftOdds DraftOdds::Handed() const {
  constexpr double kMostEvidence = 3;
  DraftOdds odds = *this;
  odds.Fade(kMostEvidence / std::max(hits_ + misses_, kMostEvidence));
  return odds;
}

double DraftPolicy::StepCost(int rows) const {
  constexpr double kCheapestRow = 0.02;
  return 1 + std::max(row_cost_, kCheapestRow) * (rows - 1);
}

// Only neighbouring steps are compared, since the cost of all grows with the
// context and changes with the machine's load.
void DraftPolicy::Observe(const Timing& step) {
  if (step.checking <= absl::ZeroDuration()) return;
  if (step.drafts == 0) {
    // Costs that stop all drafting would otherwise never be measured again.
    constexpr double kKept = 0.998;
    row_cost_ *= kKept;
    round_cost_ *= kKept;
  }
  if (step.draft_rounds > 0) {
    Learn(absl::FDivDuration(step.drafting, step.checking) *
              StepCost(step.rows) / step.draft_rounds,
          round_cost_);
  }
  const std::optional<Timing> before = std::exchange(previous_, step);
  steady_steps_ = step.drafts > 0 ? steady_steps_ + 1 : 0;
  if (!before || before->rows == step.rows) return;
  steady_steps_ = 0;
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
  // What a row costs shows only when their number changes.
  constexpr int kMostSteadySteps = 16;
  return steady_steps_ >= kMostSteadySteps ? std::max(best - 1, 0) : best;
}

}  // namespace motley
