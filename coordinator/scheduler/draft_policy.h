#ifndef MOTLEY_COORDINATOR_SCHEDULER_DRAFT_POLICY_H_
#define MOTLEY_COORDINATOR_SCHEDULER_DRAFT_POLICY_H_

#include <optional>

#include "absl/time/time.h"

namespace motley {

// How often one sequence's drafts have lately been right. It hopes for the best
// where it knows little, and forgets. So drafting that has stopped is tried
// again now and then, the more seldom the more a try costs.
class DraftOdds {
 public:
  // That a draft is right, given that those before it are.
  double chance() const;

  // After each step, also one that checked none.
  void Record(int checked, int accepted);

  // What another request starts from: the same odds, held less firmly.
  DraftOdds Handed() const;

 private:
  void Fade(double kept);

  double hits_ = 1;
  double misses_ = 0.5;
};

// Decides how many drafts pay, from what steps have been seen to cost. That
// depends on the model, the devices and the split, and is far from the same for
// a dense model as for one whose every row wakes other experts.
class DraftPolicy {
 public:
  // A step in which all sequences were generating.
  struct Timing {
    int rows = 0;
    int drafts = 0;  // Among those.
    int draft_rounds = 0;
    absl::Duration checking;
    absl::Duration drafting;
  };

  void Observe(const Timing& step);

  // The number of drafts, up to `most`, that gives the most tokens a second if
  // each of so many `sequences` checks that many.
  int Depth(const DraftOdds& odds, int sequences, int most) const;

 private:
  double StepCost(int rows) const;

  // Both in steps of one row.
  double row_cost_ = 0.2;
  double round_cost_ = 0;
  std::optional<Timing> previous_;
  int steady_steps_ = 0;  // With drafts, and the same number of rows.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_DRAFT_POLICY_H_
