#include <csignal>
#include <memory>

#include "absl/time/clock.h"
#include "base/status.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/llama_flags.h"
#include "cli/server.h"
#include "glog/logging.h"

namespace motley {

absl::Status Execute(const ServeCommand& command) {
  RETURN_IF_ERROR(CheckLlamaEnvironment());
  CatchSignals({SIGINT, SIGTERM});
  // A server should outlive whatever reads its log.
  std::signal(SIGPIPE, SIG_IGN);
  ASSIGN_OR_RETURN(const std::unique_ptr<Server> server,
                   Server::Start(command, /*shared=*/true));
  EngineState last_state = EngineState::kLoading;
  while (!TakeSignal()) {
    const EngineStatus status = server->service().engine().status();
    if (status.state == EngineState::kFailed) return status.failure;
    LOG_IF(INFO,
           status.state == EngineState::kReady && last_state != status.state)
        << server->service().name() << " is ready.";
    last_state = status.state;
    absl::SleepFor(absl::Milliseconds(100));
  }
  return absl::OkStatus();
}

}  // namespace motley
