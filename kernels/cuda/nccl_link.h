// Peer links over NCCL, which chooses the path: NVLink, PCIe, host memory or
// the network. If a peer or the path is at fault, these calls may never return.

#ifndef MOTLEY_KERNELS_CUDA_NCCL_LINK_H_
#define MOTLEY_KERNELS_CUDA_NCCL_LINK_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/peer_link.h"

namespace motley::cuda {

// Loads NCCL, once in a process, and returns its version, such as "2.26.5".
// The calls below need that. Unless `across_hosts`, only this host can be
// reached.
absl::StatusOr<std::string> StartNccl(bool across_hosts);

// Makes the name under which the ends of one new link find each other.
absl::StatusOr<std::string> NameNcclLink();

// Waits for all ends to join. `backend` is a CUDA backend whose card is the
// calling thread's current one; the link starts out attached to it.
absl::StatusOr<std::unique_ptr<PeerLink>> JoinNcclLink(absl::string_view name,
                                                       const LinkEnd& end,
                                                       Backend& backend);

}  // namespace motley::cuda

#endif  // MOTLEY_KERNELS_CUDA_NCCL_LINK_H_
