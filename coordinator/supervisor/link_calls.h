#ifndef MOTLEY_COORDINATOR_SUPERVISOR_LINK_CALLS_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_LINK_CALLS_H_

#include <functional>
#include <memory>
#include <vector>

#include "coordinator/supervisor/peer_links.h"
#include "motley/internal/worker.grpc.pb.h"

namespace motley {

// Calls over the plan's workers' `stubs`, which must outlive the result. A call
// also ends, with that error, soon after `failure` first returns one.
std::unique_ptr<LinkCalls> MakeLinkCalls(
    std::vector<internal::Worker::Stub*> stubs,
    std::function<absl::Status()> failure);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_LINK_CALLS_H_
