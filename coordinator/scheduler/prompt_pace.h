#ifndef MOTLEY_COORDINATOR_SCHEDULER_PROMPT_PACE_H_
#define MOTLEY_COORDINATOR_SCHEDULER_PROMPT_PACE_H_

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "absl/time/time.h"

namespace motley {

// Decides how many rows of prompts a step takes while others wait for their
// next token, from what steps have been seen to cost.
//
// Chunks are halved until a step takes kPause, unless that makes each row much
// dearer, as where experts stream to a card once a step. The streams then get
// some time to themselves after each long step instead.
class PromptPace {
 public:
  static constexpr absl::Duration kPause = absl::Milliseconds(400);

  void Observe(int prompt_rows, absl::Duration taken) {
    if (prompt_rows == 0) {
      owed_ -= std::max(taken, absl::Milliseconds(1));
      return;
    }
    owed_ = taken > 2 * kPause ? taken / 4 : absl::ZeroDuration();
    samples_[LevelOf(prompt_rows)] = {taken, taken / prompt_rows, ++chunks_};
  }

  // How many of `wanted_rows`, which may be none.
  int RoomFor(int wanted_rows) const {
    if (owed_ > absl::ZeroDuration()) return 0;
    const int top = LevelOf(wanted_rows);
    const auto nearest =
        std::find_if(samples_.begin() + top, samples_.end(),
                     [](const Sample& sample) { return sample.chunk > 0; });
    if (nearest == samples_.end()) return wanted_rows;
    int chosen = top;
    absl::Duration best = nearest->row_time;
    absl::Duration row_time = best;
    for (int level = top; level >= kLeastLevel; --level) {
      row_time = RowTimeAt(level, row_time);
      best = std::min(best, row_time);
      if (row_time <= best * kMostPrice) chosen = level;
      if (row_time * std::min(1 << level, wanted_rows) <= kPause) break;
    }
    return std::min(1 << chosen, wanted_rows);
  }

 private:
  static constexpr int kLeastLevel = 4;
  static constexpr int kMemoryChunks = 64;
  static constexpr double kMostPrice = 1.5;

  struct Sample {
    absl::Duration taken;
    absl::Duration row_time;
    int64_t chunk = 0;  // Counted from 1.
  };

  // Level n is for up to 2^n rows.
  static int LevelOf(int rows) {
    return static_cast<int>(std::bit_width(static_cast<uint32_t>(rows - 1)));
  }

  // Where it has not been seen lately, this is the best to hope for: that rows
  // are as cheap as one level `above`, and the step as short as a smaller one.
  absl::Duration RowTimeAt(int level, absl::Duration above) const {
    for (int seen = level; seen >= kLeastLevel; --seen) {
      const Sample& sample = samples_[seen];
      if (sample.chunk == 0 || chunks_ - sample.chunk >= kMemoryChunks)
        continue;
      return seen == level ? sample.row_time
                           : std::max(above, sample.taken / (1 << level));
    }
    return above;
  }

  std::array<Sample, 32> samples_ = {};
  int64_t chunks_ = 0;
  absl::Duration owed_;  // To the streams.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_PROMPT_PACE_H_
