// How the workers that share a stage's layers add up their results.

#ifndef MOTLEY_KERNELS_GROUP_H_
#define MOTLEY_KERNELS_GROUP_H_

#include <cstdint>
#include <functional>

#include "kernels/board.h"

namespace motley {

// One member's hold on a board. A card's kernels use the board's memory
// directly; a CPU goes through these calls, which can wake and sleep.
class Group {
 public:
  virtual ~Group() = default;

  virtual const Board& board() const = 0;

  // Publishes what this member has written for `round`.
  virtual void Arrive(uint32_t round) = 0;

  // Returns when all members have arrived. If it is going to sleep, it first
  // calls `rest`. It cannot tell that a member has died: the supervisor can,
  // and kills the others.
  virtual void Await(uint32_t round, const std::function<void()>& rest) = 0;
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_GROUP_H_
