#include <csignal>
#include <stop_token>
#include <thread>

#include "absl/time/clock.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/keep_grpc.h"
#include "coordinator/hosts/agent.h"

namespace motley {

absl::Status Execute(const WorkerCommand& command) {
  CatchSignals({SIGINT, SIGTERM});
  // An agent should outlive whatever reads its log.
  std::signal(SIGPIPE, SIG_IGN);
  KeepGrpcRunning();
  std::stop_source signalled;
  const std::jthread watcher([&](const std::stop_token& ended) {
    while (!ended.stop_requested() && !TakeSignal()) {
      absl::SleepFor(absl::Milliseconds(100));
    }
    signalled.request_stop();
  });
  return RunAgent(command.agent, signalled.get_token());
}

}  // namespace motley
