#ifndef MOTLEY_WORKER_PROOF_LINK_CHECK_H_
#define MOTLEY_WORKER_PROOF_LINK_CHECK_H_

#include "absl/status/status.h"
#include "kernels/peer_link.h"

namespace motley {

// Moves seeded rows over a link, as steps will, and compares every bit that
// arrives. All ends call it at once. If `sends`, rank 0 also sends to rank 1.
// The link must be attached to `backend`, whose memory this takes.
//
// DataLoss means that the link corrupts. On one that hangs, so does this.
absl::Status CheckLink(Backend& backend, PeerLink& link, const LinkEnd& end,
                       bool sends);

}  // namespace motley

#endif  // MOTLEY_WORKER_PROOF_LINK_CHECK_H_
