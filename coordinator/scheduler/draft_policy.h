#ifndef MOTLEY_COORDINATOR_SCHEDULER_DRAFT_POLICY_H_
#define MOTLEY_COORDINATOR_SCHEDULER_DRAFT_POLICY_H_

#include <optional>

#include "absl/time/time.h"

namespace motley {

// How often one sequence's drafts have lately been right.
class DraftOdds {
 public:
  // That a draft is right, given that those before it are.
  double chance() const { return hits_ / (hits_ + misses_); }
  // Whether to check a draft that is not expected to pay, in case the odds have
  // changed. Each miss doubles the pause before the next.
  bool probe_is_due() const { return wait_ == 0; }

  // After each step, also one that checked none.
  void Record(int checked, int accepted);

  // What another request starts from: the same odds, held less firmly.
  DraftOdds Handed() const;

 private:
  double hits_ = 2;
  double misses_ = 1;
  int pause_ = 0;  // In steps.
  int wait_ = 0;
};

// Decides how many drafts pay, from what steps have been seen to cost. That
// depends on the model, the devices and the split, and is far from the same for
// a dense model as for one whose every row wakes other experts.
class DraftPolicy {
 public:
  // A step in which all sequences were generating.
  struct Timing {
    int rows = 0;
    int draft_rounds = 0;
    absl::Duration checking;
    absl::Duration drafting;
  };

  void Observe(const Timing& step);

  // The number of drafts, up to `most`, that gives the most tokens a second if
  // each of so many `sequences` checks that many.
  int Depth(const DraftOdds& odds, int sequences, int most) const;

 private:
  double StepCost(int rows) const { return 1 + row_cost_ * (rows - 1); }

  // Both in steps of one row.
  double row_cost_ = 0.2;
  double round_cost_ = 0;
  std::optional<Timing> previous_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_DRAFT_POLICY_H_
