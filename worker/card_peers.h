#ifndef MOTLEY_WORKER_CARD_PEERS_H_
#define MOTLEY_WORKER_CARD_PEERS_H_

#include <memory>

#include "worker/peers.h"

namespace motley {

// Peers over NCCL, which is not loaded until a link is asked for.
std::unique_ptr<Peers> MakeCardPeers();

}  // namespace motley

#endif  // MOTLEY_WORKER_CARD_PEERS_H_
