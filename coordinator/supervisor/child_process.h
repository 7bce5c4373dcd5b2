#ifndef MOTLEY_COORDINATOR_SUPERVISOR_CHILD_PROCESS_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_CHILD_PROCESS_H_

#include <sys/types.h>
#include <unistd.h>

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace motley {

// A program, and what to start it with.
struct Invocation {
  std::string path;
  std::vector<std::string> arguments;
  // "NAME=value". They are added to this process's, or take their place.
  std::vector<std::string> variables;
  // Its standard output and error. -1 is /dev/null, as its input always is.
  int output_fd = -1;
  int error_fd = STDERR_FILENO;
};

// A process that does not outlive this object.
class ChildProcess {
 public:
  // In the child, the descriptors that were passed have the numbers from this
  // one on. Besides those it has only the standard ones.
  static constexpr int kFirstDescriptor = 3;

  // Hears how the process ended, as in "was killed by SIGKILL". It is called
  // at most once, on a thread of its own, and never after the destructor.
  using OnExit = std::function<void(pid_t pid, const std::string& how)>;

  // A worker dies with the *thread* that started it, so that thread must stay.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(
      Invocation invocation, absl::Span<const int> descriptors, OnExit on_exit);

  // Kills the process and waits for it. One that hangs in a driver may never
  // end, and is left behind 20 s after it was first killed.
  ~ChildProcess();

  pid_t pid() const { return pid_; }

  // Any thread may call, also after the process has ended.
  void Kill() const;

  // Whether its first thread is running, or waiting for a core or a disk.
  bool IsBusy() const;

 private:
  struct Watch;

  ChildProcess(pid_t pid, OnExit on_exit);

  const pid_t pid_;
  const std::shared_ptr<Watch> watch_;  // The watcher may outlive this object.
  std::thread watcher_;
};

// Runs a program to its end. Unless that is an exit with status 0, the error
// says what it was. After `timeout` it is killed, and not waited for: a process
// that hangs in a driver may never end.
absl::Status RunToEnd(Invocation invocation, absl::Duration timeout);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_CHILD_PROCESS_H_
