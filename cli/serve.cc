#include <csignal>
#include <cstdlib>
#include <memory>

#include "absl/time/clock.h"
#include "base/status.h"
#include "cli/access.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/progress_display.h"
#include "cli/server.h"
#include "glog/logging.h"
#include "model/hub/pull.h"

namespace motley {

absl::Status Execute(const ServeCommand& command) {
  if (command.pulls && !FindModel(command.model).ok()) {
    // There is nothing to drain yet, and the next pull goes on from here.
    std::signal(SIGTERM, [](int) { std::_Exit(EXIT_SUCCESS); });
    RETURN_IF_ERROR(
        PullModel({command.model, ProgressDisplay().reporter()}).status());
  }
  CatchSignals({SIGINT, SIGTERM});
  // A server should outlive whatever reads its log.
  std::signal(SIGPIPE, SIG_IGN);
  ASSIGN_OR_RETURN(const std::unique_ptr<Server> server,
                   Server::Start(command, /*shared=*/true));
  EngineState last_state = EngineState::kLoading;
  while (!TakeSignal()) {
    // A server of the stores outlives any of its models.
    if (const Service* model = server->only_model()) {
      const EngineStatus status = model->engine().status();
      if (status.state == EngineState::kFailed) return status.failure;
      LOG_IF(INFO,
             status.state == EngineState::kReady && last_state != status.state)
          << model->name() << " is ready.";
      last_state = status.state;
    }
    absl::SleepFor(absl::Milliseconds(100));
  }
  Drain(server->gate(), command.access.drain_seconds);
  return absl::OkStatus();
}

}  // namespace motley
