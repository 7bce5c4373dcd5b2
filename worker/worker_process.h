#ifndef MOTLEY_WORKER_WORKER_PROCESS_H_
#define MOTLEY_WORKER_WORKER_PROCESS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend.h"
#include "motley/internal/plan.pb.h"

namespace motley {

class Peers;

// Called for each seat and for the image encoder, with that one's budget in
// place of the worker's.
using BackendFactory = absl::StatusOr<std::unique_ptr<Backend>> (*)(
    const internal::WorkerPlan& plan);

// The main() of a worker program, which differs from the others only in its
// backend. The arguments are the coordinator's process id and the descriptor
// of a socket to it. A worker ends only by being killed or by failing. Only a
// card has `peers`.
int RunWorkerProcess(int argc, char** argv, BackendFactory make_backend,
                     Peers* peers = nullptr);

}  // namespace motley

#endif  // MOTLEY_WORKER_WORKER_PROCESS_H_
