// Starting one worker process, which the coordinator does on its own machine
// and an agent on another.

#ifndef MOTLEY_COORDINATOR_SUPERVISOR_LAUNCH_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_LAUNCH_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "coordinator/supervisor/child_process.h"
#include "coordinator/supervisor/links.h"
#include "motley/internal/worker.pb.h"

namespace motley {

struct LaunchedWorker {
  pid_t pid = 0;           // On its own machine.
  FileDescriptor control;  // A socket to its internal::Worker service.
  std::unique_ptr<ChildProcess> process;  // Null if it runs elsewhere.
};

// The host memory for a worker's checkpoints and copies of pages, which can
// outlive the worker.
absl::StatusOr<FileDescriptor> CreateCheckpointMemory(
    const internal::WorkerPlan& worker);

// Starts the worker that `request` names, on this machine, and fills in the
// request's seats and descriptors. `variables` are as in Invocation.
absl::StatusOr<LaunchedWorker> LaunchWorker(
    const Links& links, const FileDescriptor& checkpoints,
    internal::LoadRequest& request, ChildProcess::OnExit on_exit,
    std::vector<std::string> variables = {});

// Two connected sockets that do not block, and that no other process can reach.
absl::StatusOr<std::pair<FileDescriptor, FileDescriptor>> MakeSocketPair();

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_LAUNCH_H_
