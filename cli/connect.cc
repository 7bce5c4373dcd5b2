#include "cli/connect.h"

#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "cli/console.h"
#include "cli/progress_display.h"
#include "cli/server_records.h"
#include "glog/logging.h"
#include "model/hub/pull.h"
#include "model/hub/store.h"

namespace motley {
namespace {

// Whether `held` is what the user means by `wanted`. Two files may have the
// same name, so a name counts only if it is not that of a file here.
bool IsWanted(const v1::ModelStatus& held, const std::string& wanted,
              bool local) {
  if (wanted.empty()) return true;
  const absl::StatusOr<FoundModel> found = FindModelAndSettings(wanted);
  std::error_code ignored;
  if (found.ok() &&
      std::filesystem::equivalent(found->path, held.path(), ignored)) {
    if (!found->ollama) return true;
    // Ollama's models can share their weights and differ in their settings.
    const absl::StatusOr<FoundModel> other = FindModelAndSettings(held.name());
    return other.ok() && other->ollama &&
           found->ollama->HasSettingsOf(*other->ollama);
  }
  return held.name() == wanted && !(local && found.ok());
}

absl::StatusOr<Connection> UseNamedServer(const RunCommand& command) {
  Client client(command.server);
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, client.GetStatus());
  if (!IsWanted(status.models(0), command.model, /*local=*/false)) {
    return absl::NotFoundError(absl::StrCat(
        "The server at ", client.address(), " has ", status.models(0).name(),
        ", not \"", command.model, "\". Leave out the model.", kPromptHint));
  }
  return Connection{.client = std::move(client)};
}

std::optional<Client> FindServerWith(const std::string& model) {
  for (const ServerRecord& record :
       FindLocalServers().value_or(std::vector<ServerRecord>())) {
    if (!record.shared) continue;
    Client client(record.grpc_address);
    const absl::StatusOr<v1::GetStatusResponse> status = client.GetStatus();
    if (status.ok() && IsWanted(status->models(0), model, /*local=*/true)) {
      return client;
    }
  }
  return std::nullopt;
}

// Returns what to serve: `model` itself if it is here or has settings, or the
// path of a download.
absl::StatusOr<std::string> Obtain(const std::string& model) {
  if (model.empty()) return PullDefaultModel(ProgressDisplay().reporter());
  absl::Status found = FindModel(model).status();
  if (found.ok()) return model;
  if (!absl::IsNotFound(found) || absl::EndsWithIgnoreCase(model, ".gguf")) {
    return found;
  }
  if (absl::StrContains(model, ' ')) {
    return absl::NotFoundError(
        absl::StrCat("There is no model \"", model, "\".", kPromptHint));
  }
  // A bare word is more often a slip or a prompt than one of Ollama's names.
  if (hub::IsOnlyOllamaName(model) &&
      model.find_first_of(":/") != std::string::npos) {
    RETURN_IF_ERROR(PullModel({model, ProgressDisplay().reporter()}).status());
    return model;
  }
  // Only OWNER/NAME is asked of the hub, and never a mistyped path.
  if (!absl::StrContains(model, '/') || model[0] == '/' || model[0] == '.') {
    return found;
  }
  return PullModel({model, ProgressDisplay().reporter()});
}

absl::StatusOr<Connection> StartOwnServer(const RunCommand& command) {
  ServeCommand options = {.port = 0,
                          .plan = command.plan.value_or(PlanOptions())};
  ASSIGN_OR_RETURN(options.model, Obtain(command.model));
  FLAGS_minloglevel = google::GLOG_WARNING;
  ASSIGN_OR_RETURN(std::unique_ptr<Server> server,
                   Server::Start(options, /*shared=*/false));
  Client client(server->record().grpc_address);
  return Connection{std::move(server), std::move(client)};
}

absl::StatusOr<Connection> ChooseServer(const RunCommand& command) {
  if (!command.server.empty()) return UseNamedServer(command);
  if (std::optional<Client> client = FindServerWith(command.model)) {
    return Connection{.client = *std::move(client)};
  }
  return StartOwnServer(command);
}

}  // namespace

absl::StatusOr<Connection> Connect(const RunCommand& command) {
  ASSIGN_OR_RETURN(Connection connection, ChooseServer(command));
  if (command.plan && connection.own_server == nullptr) {
    Tell(absl::StrCat("Ignoring the flags for the plan: the server at ",
                      connection.client.address(), " has its own."));
  }
  while (true) {
    ASSIGN_OR_RETURN(const v1::GetStatusResponse status,
                     connection.client.GetStatus());
    const v1::ModelStatus& model = status.models(0);
    if (model.state() == v1::ModelStatus::STATE_FAILED) {
      return absl::UnavailableError(model.failure());
    }
    if (model.state() != v1::ModelStatus::STATE_LOADING) {
      connection.model_name = model.name();
      connection.takes_images = model.takes_images();
      return connection;
    }
    absl::SleepFor(absl::Milliseconds(25));
  }
}

}  // namespace motley
