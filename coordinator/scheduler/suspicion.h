#ifndef MOTLEY_COORDINATOR_SCHEDULER_SUSPICION_H_
#define MOTLEY_COORDINATOR_SCHEDULER_SUSPICION_H_

#include <algorithm>

#include "base/range.h"

namespace motley {

// The evidence that one request kills workers. Such a request does so at the
// same token every time, and a bystander gets past the place where it was.
class Suspicion {
 public:
  // Whether its rows should be the only ones in flight.
  bool runs_alone() const { return crashes_ >= kCrashesToIsolate; }
  bool is_guilty() const { return proofs_ >= kProofsToConvict; }

  // The workers died with these of its tokens in flight. That is `telling` if
  // they were the only step, and the workers had finished another before.
  void NoteCrash(Range tokens, bool telling) {
    ++crashes_;
    mark_ = std::max(mark_, tokens.end);
    if (!telling) return;
    const Range both = {std::max(scene_.begin, tokens.begin),
                        std::min(scene_.end, tokens.end)};
    proofs_ = both.size() > 0 ? proofs_ + 1 : 1;
    scene_ = both.size() > 0 ? both : tokens;
  }

  // These of its tokens have come back.
  void NoteProgress(Range tokens) {
    if (tokens.end >= mark_) *this = {};
    if (tokens.begin < scene_.end && tokens.end >= scene_.end) proofs_ = 0;
  }

 private:
  static constexpr int kCrashesToIsolate = 2;
  static constexpr int kProofsToConvict = 3;

  int crashes_ = 0;
  int mark_ = 0;  // It is cleared once it has come this far.
  int proofs_ = 0;
  Range scene_;  // What was in flight in all of those.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_SUSPICION_H_
