// A relay's hold on a board. When a group spans machines, each has a board of
// its own, and the members of the others appear on it as if they were there.

#ifndef MOTLEY_TRANSPORT_BOARD_MIRROR_H_
#define MOTLEY_TRANSPORT_BOARD_MIRROR_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/group.h"
#include "transport/channel.h"

namespace motley {

// Any thread may call, but only one may post for a given member.
class BoardMirror {
 public:
  struct Posting {
    Range cols;
    Bytes floats;
  };

  // Open it before the members start; `fd` may be closed afterwards. A card
  // cannot wake anybody, so if one is on this machine, the mirror must `poll`.
  static absl::StatusOr<std::unique_ptr<BoardMirror>> Open(int fd, bool poll);

  // Waits for one of this machine's members to arrive at `round`. What it has
  // posted stays valid until every other machine has been sent it. Fails only
  // after Cancel().
  absl::StatusOr<Posting> Await(int member, uint32_t round);

  // Arrives at `round` for a member of another machine.
  absl::Status Post(int member, uint32_t round, const Posting& posting);

  // Says that a step is on its way. Polling slows down while nothing happens,
  // and this, like a posting, brings it back to full speed.
  void Alert();

  void Cancel();

 private:
  explicit BoardMirror(bool poll) : poll_(poll) {}

  const Board& board() const { return members_.front()->board(); }

  const bool poll_;
  std::vector<std::unique_ptr<Group>> members_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace motley

#endif  // MOTLEY_TRANSPORT_BOARD_MIRROR_H_
