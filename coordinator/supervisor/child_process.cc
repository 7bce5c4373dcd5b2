#include "coordinator/supervisor/child_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/file_descriptor.h"
#include "base/status.h"

namespace motley {
namespace {

// Waits without reaping, so that the id cannot pass to another process while
// Kill() may still use it.
std::string AwaitExit(pid_t pid) {
  siginfo_t info = {};
  while (waitid(P_PID, pid, &info, WEXITED | WNOWAIT) != 0) {
    if (errno != EINTR) return "has ended";
  }
  if (info.si_code == CLD_EXITED) {
    return absl::StrCat("exited with status ", info.si_status);
  }
  const char* name = sigabbrev_np(info.si_status);
  return absl::StrCat(
      "was killed by SIG", name != nullptr ? name : "RT",
      info.si_status == SIGKILL ? ", perhaps for lack of memory" : "");
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(
    std::string path, std::vector<std::string> arguments,
    absl::Span<const int> descriptors, OnExit on_exit) {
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

  // Copies above all the new numbers cannot be overwritten on their way down.
  const int end = kFirstDescriptor + static_cast<int>(descriptors.size());
  std::vector<FileDescriptor> copies;
  for (int number = kFirstDescriptor; const int descriptor : descriptors) {
    copies.emplace_back(fcntl(descriptor, F_DUPFD_CLOEXEC, end));
    if (!copies.back().valid()) return SystemError("cannot start a worker");
    posix_spawn_file_actions_adddup2(&actions, copies.back().get(), number++);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, end);
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO}) {
    posix_spawn_file_actions_addopen(&actions, standard, "/dev/null", O_RDWR,
                                     0);
  }
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  pid_t pid = 0;
  const int error =
      posix_spawn(&pid, argv[0], &actions, &attributes, argv.data(), environ);
  if (error != 0) return SystemError("cannot start " + path, error);
  return std::unique_ptr<ChildProcess>(
      new ChildProcess(pid, std::move(on_exit)));
}

ChildProcess::ChildProcess(pid_t pid, OnExit on_exit)
    : pid_(pid), watcher_([pid, report = std::move(on_exit)] {
        report(pid, AwaitExit(pid));
      }) {}

ChildProcess::~ChildProcess() {
  Kill();
  watcher_.join();
  waitpid(pid_, nullptr, 0);
}

void ChildProcess::Kill() const { kill(pid_, SIGKILL); }

}  // namespace motley
