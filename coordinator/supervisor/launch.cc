#include "coordinator/supervisor/launch.h"

#include <sys/socket.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "coordinator/supervisor/worker_programs.h"

namespace motley {

absl::StatusOr<FileDescriptor> CreateCheckpointMemory(
    const internal::WorkerPlan& worker) {
  const internal::Budget& budget = worker.budget();
  return CreateSharedMemory("motley-checkpoints",
                            budget.checkpoint_bytes() + budget.spill_bytes());
}

absl::StatusOr<LaunchedWorker> LaunchWorker(
    const Links& links, const FileDescriptor& checkpoints,
    internal::LoadRequest& request, ChildProcess::OnExit on_exit,
    std::vector<std::string> variables) {
  const internal::WorkerPlan& own = request.plan().workers(request.worker());
  ASSIGN_OR_RETURN(auto sockets, MakeSocketPair());
  std::vector<int> descriptors = {sockets.second.get()};
  links.HandTo(request, checkpoints.get(), descriptors);

  Invocation invocation = WorkerInvocation(own);
  invocation.arguments = {absl::StrCat(getpid()),
                          absl::StrCat(ChildProcess::kFirstDescriptor)};
  for (std::string& variable : variables) {
    invocation.variables.push_back(std::move(variable));
  }
  LaunchedWorker worker = {.control = std::move(sockets.first)};
  ASSIGN_OR_RETURN(worker.process,
                   ChildProcess::Start(std::move(invocation), descriptors,
                                       std::move(on_exit)));
  worker.pid = worker.process->pid();
  return worker;
}

absl::StatusOr<std::pair<FileDescriptor, FileDescriptor>> MakeSocketPair() {
  int sockets[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0,
                 sockets) != 0) {
    return SystemError("cannot connect to a worker");
  }
  return std::pair(FileDescriptor(sockets[0]), FileDescriptor(sockets[1]));
}

}  // namespace motley
