#include "cli/connect.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "cli/console.h"
#include "cli/progress_display.h"
#include "cli/server_records.h"
#include "coordinator/api/models.h"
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

// A server, and what it holds.
struct Offer {
  // Null if it is not loaded.
  const v1::ModelStatus* Find(const std::string& wanted, bool local) const {
    const auto found = std::ranges::find_if(
        status.models(),
        [&](const auto& held) { return IsWanted(held, wanted, local); });
    return found == status.models().end() ? nullptr : &*found;
  }

  // It would answer with another file than the one that was not found there.
  bool HoldsNamesake(const std::string& wanted) const {
    return std::ranges::any_of(status.models(), [&](const auto& held) {
      return SameModelName(held.name(), wanted);
    });
  }

  Connection With(const v1::ModelStatus& model) const {
    return {.client = client, .model = model};
  }

  Client client;
  v1::GetStatusResponse status;
};

bool IsNotOffered(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsUnimplemented(status);
}

absl::StatusOr<Connection> UseNamedServer(const RunCommand& command) {
  ASSIGN_OR_RETURN(const Client client,
                   Client::OfAddress(command.server, command.client));
  ASSIGN_OR_RETURN(const v1::GetStatusResponse status, client.GetStatus());
  const Offer offer = {client, status};
  if (const auto* held = offer.Find(command.model, /*local=*/false)) {
    return offer.With(*held);
  }
  const absl::StatusOr<v1::ModelStatus> loaded =
      client.LoadModel(command.model);
  if (loaded.ok()) return offer.With(*loaded);
  if (!IsNotOffered(loaded.status()) || status.models().empty()) {
    return loaded.status();
  }
  return absl::NotFoundError(absl::StrCat(
      "The server at ", client.address(), " has ", status.models(0).name(),
      ", not \"", command.model, "\". Leave out the model.", kPromptHint));
}

std::vector<Offer> LocalOffers() {
  std::vector<Offer> offers;
  for (const ServerRecord& record :
       FindLocalServers().value_or(std::vector<ServerRecord>())) {
    if (!record.shared) continue;
    const Client client = Client::OfLocal(record);
    const absl::StatusOr<v1::GetStatusResponse> status = client.GetStatus();
    if (status.ok() && !status->draining()) offers.push_back({client, *status});
  }
  return offers;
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

absl::StatusOr<Connection> StartOwnServer(const RunCommand& command,
                                          const std::string& model) {
  ServeCommand options;
  options.port = 0;
  options.plan = command.plan.value_or(PlanOptions());
  options.model = model;
  options.access.keys = command.client.keys;
  FLAGS_minloglevel = google::GLOG_WARNING;
  ASSIGN_OR_RETURN(std::unique_ptr<Server> server,
                   Server::Start(options, /*shared=*/false));
  Client client = Client::OfLocal(server->record());
  ASSIGN_OR_RETURN(v1::ModelStatus loaded, client.LoadModel(""));
  return Connection{std::move(server), std::move(client), std::move(loaded)};
}

absl::StatusOr<Connection> ChooseServer(const RunCommand& command) {
  if (!command.server.empty()) return UseNamedServer(command);
  const std::vector<Offer> offers = LocalOffers();
  for (const Offer& offer : offers) {
    if (const auto* held = offer.Find(command.model, /*local=*/true)) {
      return offer.With(*held);
    }
  }
  ASSIGN_OR_RETURN(const std::string model, Obtain(command.model));
  // A server loads from its stores, and never a file by its path.
  std::error_code ignored;
  if (command.plan ||
      std::filesystem::is_regular_file(command.model, ignored)) {
    return StartOwnServer(command, model);
  }
  for (const Offer& offer : offers) {
    if (command.model.empty() || offer.HoldsNamesake(command.model)) continue;
    const auto loaded = offer.client.LoadModel(command.model);
    if (loaded.ok()) return offer.With(*loaded);
    if (!IsNotOffered(loaded.status())) return loaded.status();
  }
  return StartOwnServer(command, model);
}

}  // namespace

absl::StatusOr<Connection> Connect(const RunCommand& command) {
  ASSIGN_OR_RETURN(Connection connection, ChooseServer(command));
  if (command.plan && connection.own_server == nullptr) {
    Tell(absl::StrCat("Ignoring the flags for the plan: the server at ",
                      connection.client.address(), " has its own."));
  }
  if (connection.model.state() != v1::ModelStatus::STATE_READY) {
    if (!connection.model.waiting().empty()) Tell(connection.model.waiting());
    const auto loaded = connection.client.LoadModel(connection.model.name());
    if (loaded.ok()) connection.model = *loaded;
    // With an older server, the first message does the waiting.
    if (!absl::IsUnimplemented(loaded.status())) {
      RETURN_IF_ERROR(loaded.status());
    }
  }
  return connection;
}

}  // namespace motley
