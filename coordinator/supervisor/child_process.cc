#include "coordinator/supervisor/child_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "base/file_descriptor.h"
#include "base/status.h"
#include "glog/logging.h"

namespace motley {
namespace {

// Freeing a large model takes a while.
constexpr absl::Duration kTimeToEnd = absl::Seconds(20);

std::string ExitedWith(int status) {
  return absl::StrCat("exited with status ", status);
}

// Waits without reaping, so that the id cannot pass to another process while
// Kill() may still use it.
std::string AwaitExit(pid_t pid) {
  siginfo_t info = {};
  while (waitid(P_PID, pid, &info, WEXITED | WNOWAIT) != 0) {
    if (errno != EINTR) return "has ended";
  }
  if (info.si_code == CLD_EXITED) return ExitedWith(info.si_status);
  const char* name = sigabbrev_np(info.si_status);
  return absl::StrCat(
      "was killed by SIG", name != nullptr ? name : "RT",
      info.si_status == SIGKILL ? ", perhaps for lack of memory" : "");
}

// This process's environment, with `variables` in place of those of their
// names. It points into both.
std::vector<char*> EnvironmentWith(std::vector<std::string>& variables) {
  std::vector<char*> environment;
  for (char** own = environ; *own != nullptr; ++own) {
    const auto replaces = [&](absl::string_view variable) {
      return absl::StartsWith(*own, variable.substr(0, variable.find('=') + 1));
    };
    if (std::ranges::none_of(variables, replaces)) environment.push_back(*own);
  }
  for (std::string& variable : variables) {
    environment.push_back(variable.data());
  }
  environment.push_back(nullptr);
  return environment;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(
    Invocation invocation, absl::Span<const int> descriptors, OnExit on_exit) {
  auto& [path, arguments, variables, output_fd, error_fd] = invocation;
  std::vector<char*> argv = {path.data()};
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  posix_spawnattr_init(&attributes);
  const absl::Cleanup destroy = [&] {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  };

  for (const auto& [from, standard] :
       {std::pair(output_fd, STDOUT_FILENO), std::pair(error_fd, STDERR_FILENO),
        std::pair(-1, STDIN_FILENO)}) {
    if (from < 0) {
      posix_spawn_file_actions_addopen(&actions, standard, "/dev/null", O_RDWR,
                                       0);
    } else if (from != standard) {
      posix_spawn_file_actions_adddup2(&actions, from, standard);
    }
  }
  // Copies above all the new numbers cannot be overwritten on their way down.
  const int end = kFirstDescriptor + static_cast<int>(descriptors.size());
  std::vector<FileDescriptor> copies;
  for (int number = kFirstDescriptor; const int descriptor : descriptors) {
    copies.emplace_back(fcntl(descriptor, F_DUPFD_CLOEXEC, end));
    if (!copies.back().valid()) return SystemError("cannot start a worker");
    posix_spawn_file_actions_adddup2(&actions, copies.back().get(), number++);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, end);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  pid_t pid = 0;
  const int error = posix_spawn(&pid, argv[0], &actions, &attributes,
                                argv.data(), EnvironmentWith(variables).data());
  if (error != 0) return SystemError("cannot start " + path, error);
  return std::unique_ptr<ChildProcess>(
      new ChildProcess(pid, std::move(on_exit)));
}

struct ChildProcess::Watch {
  void Await(pid_t pid) {
    const std::string how = AwaitExit(pid);
    const absl::MutexLock lock(&mutex);
    ended = true;
    if (left_behind) {
      waitpid(pid, nullptr, 0);
    } else {
      on_exit(pid, how);
    }
  }

  OnExit on_exit;
  std::atomic<int64_t> killed_nanoseconds = 0;
  absl::Mutex mutex;
  bool ended = false;
  bool left_behind = false;
};

ChildProcess::ChildProcess(pid_t pid, OnExit on_exit)
    : pid_(pid), watch_(std::make_shared<Watch>()) {
  watch_->on_exit = std::move(on_exit);
  watcher_ = std::thread(&Watch::Await, watch_, pid);
}

ChildProcess::~ChildProcess() {
  Kill();
  const bool ended = watch_->mutex.LockWhenWithDeadline(
      absl::Condition(&watch_->ended),
      absl::FromUnixNanos(watch_->killed_nanoseconds) + kTimeToEnd);
  watch_->left_behind = !ended;
  watch_->mutex.Unlock();
  if (ended) {
    watcher_.join();
    waitpid(pid_, nullptr, 0);
  } else {
    LOG(WARNING) << "Process " << pid_
                 << " was killed but does not end, and is left behind. It "
                    "may hang in a driver; see dmesg.";
    watcher_.detach();
  }
}

void ChildProcess::Kill() const {
  int64_t never = 0;
  watch_->killed_nanoseconds.compare_exchange_strong(
      never, absl::GetCurrentTimeNanos());
  kill(pid_, SIGKILL);
}

bool ChildProcess::IsBusy() const {
  std::ifstream status(absl::StrCat("/proc/", pid_, "/status"));
  for (std::string line; std::getline(status, line);) {
    if (!line.starts_with("State:")) continue;
    return line.starts_with("State:\tR") || line.starts_with("State:\tD");
  }
  return false;
}

absl::Status RunToEnd(Invocation invocation, absl::Duration timeout) {
  struct End {
    absl::Notification reached;
    std::string how;
  };
  const auto end = std::make_shared<End>();
  const std::string path = invocation.path;
  ASSIGN_OR_RETURN(
      std::unique_ptr<ChildProcess> process,
      ChildProcess::Start(std::move(invocation), {},
                          [end](pid_t /*pid*/, const std::string& how) {
                            end->how = how;
                            end->reached.Notify();
                          }));
  if (!end->reached.WaitForNotificationWithTimeout(timeout)) {
    process->Kill();
    std::thread([late = std::move(process)]() mutable {
      late.reset();
    }).detach();
    return absl::DeadlineExceededError(absl::StrCat(
        path, " did not finish within ", absl::FormatDuration(timeout)));
  }
  if (end->how == ExitedWith(0)) return absl::OkStatus();
  return absl::UnknownError(absl::StrCat(path, " ", end->how));
}

}  // namespace motley
