// The programs that the coordinator starts.

#ifndef MOTLEY_COORDINATOR_SUPERVISOR_WORKER_PROGRAMS_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_WORKER_PROGRAMS_H_

#include <string>
#include <vector>

#include "base/file_stamp.h"
#include "coordinator/supervisor/child_process.h"
#include "motley/internal/plan.pb.h"

namespace motley {

// $MOTLEY_CUDA_WORKER. Empty names none.
std::string NamedCudaWorker();

// That, or else the one beside the running program, which a build without CUDA
// lacks.
std::string CudaWorkerPath();

// Both leave the arguments to the caller. A card's program sees no other card,
// so it takes no memory there.
Invocation CardInvocation(const internal::Card& card);
Invocation WorkerInvocation(const internal::WorkerPlan& worker);

// As they are now: the CPU worker, and then the CUDA worker.
std::vector<FileStamp> StampWorkerPrograms();

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_WORKER_PROGRAMS_H_
