#ifndef MOTLEY_WORKER_PEERS_H_
#define MOTLEY_WORKER_PEERS_H_

#include "absl/status/status.h"
#include "kernels/peer_link.h"
#include "motley/internal/worker.pb.h"

namespace motley {

// A worker's links to other cards. worker.proto describes the first two calls.
// One thread at a time may call.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual absl::Status Name(const internal::PeerLinkRequest& request,
                            internal::PeerLinkName& name) = 0;
  virtual absl::Status Join(const internal::PeerLinkRequest& request,
                            internal::JoinedPeerLink& joined) = 0;

  // Null unless it has been joined and has passed its check.
  virtual PeerLink* Find(internal::PeerLink::Cargo cargo, int stage,
                         int member) = 0;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_PEERS_H_
