#ifndef MOTLEY_KERNELS_PEER_LINK_H_
#define MOTLEY_KERNELS_PEER_LINK_H_

#include "kernels/backend.h"

namespace motley {

// One card's end of a link to other cards, which are in other processes. Its
// calls are like a backend's primitives: they only enqueue, can be recorded,
// and fail in Finish(). All ends make matching calls in the same order.
//
// A link cannot tell that a peer has died, and cannot be closed: that could
// hang. It lasts until the supervisor kills the process.
class PeerLink {
 public:
  virtual ~PeerLink() = default;

  // Makes later calls enqueue on `backend`, which is of the link's card. What
  // was enqueued on another must have finished.
  virtual void Attach(Backend& backend) = 0;

  // On a link of two ends. Sending may not finish until the other end receives.
  virtual void Send(ConstMatrix rows) = 0;
  virtual void Receive(Matrix rows) = 0;

  // Adds every end's `part` to `sum`, and clears the own. All get the same
  // bits. For up to kDecodeRows rows those are the bits of Backend::Combine();
  // for more, the order of the sums depends on the number of rows.
  virtual void AddUp(Matrix part, Matrix sum) = 0;
};

// An end's place in a link, and the rows that will cross it.
struct LinkEnd {
  int rank = 0;
  int ranks = 0;
  int width = 0;
  int most_rows = 0;
};

}  // namespace motley

#endif  // MOTLEY_KERNELS_PEER_LINK_H_
