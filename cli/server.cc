#include "cli/server.h"

#include <sys/resource.h>

#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "base/status.h"
#include "cli/access.h"
#include "cli/keep_grpc.h"
#include "cli/model_loader.h"
#include "coordinator/api/listener.h"
#include "coordinator/api/model_pool.h"
#include "glog/logging.h"

namespace motley {
namespace {

// The usual soft limit of 1024 is below what the ports may hold open.
void RaiseDescriptorLimit() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::clamp<rlim_t>(8 * kMaxHttpConnections, limit.rlim_cur,
                                      limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::vector<ThrottleWatcher::Card> LocalCardsOf(Models& models) {
  std::map<std::string, std::string> names;  // By UUID: models share cards.
  for (const LoadedModel& model : models.Loaded()) {
    for (const WorkerStatus& worker :
         model.service->engine().status().workers) {
      if (worker.card_uuid.empty() || !worker.host.empty()) continue;
      names[worker.card_uuid] = worker.device;
    }
  }
  std::vector<ThrottleWatcher::Card> cards;
  cards.reserve(names.size());
  for (const auto& [uuid, name] : names) cards.push_back({name, uuid});
  return cards;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    const ServeCommand& options, bool shared) {
  RaiseDescriptorLimit();
  KeepGrpcRunning();
  auto server = absl::WrapUnique(new Server);
  ASSIGN_OR_RETURN(Listener listener,
                   Listen({options.host, options.port}, "--port"));
  const Endpoint http = listener.endpoint;
  ASSIGN_OR_RETURN(server->gate_, OpenGate(options.access, options.host, http,
                                           server->record_));
  Gate& gate = *server->gate_;
  ASSIGN_OR_RETURN(server->grpc_,
                   GrpcServer::Start({http.host, options.grpc_port}, gate));
  const Endpoint& grpc = server->grpc_->endpoint();

  RETURN_IF_ERROR(server->OpenModels(options));
  server->grpc_->Attach(*server->models_);
  server->watcher_.emplace(
      [&models = *server->models_] { return LocalCardsOf(models); });

  // Before HTTP answers, so that a server that is healthy can also be found.
  server->record_.grpc_address = grpc.Local().ToString();
  server->record_.http_address = http.Local().ToString();
  server->record_.shared = shared;
  absl::StatusOr<PublishedRecord> published =
      PublishedRecord::Create(server->record_);
  if (published.ok()) {
    server->published_.emplace(*std::move(published));
  } else {
    LOG(WARNING) << "Other commands will need --server to find this one: "
                 << published.status().message();
  }

  server->routes_ = std::make_unique<HttpRoutes>(*server->models_);
  ASSIGN_OR_RETURN(server->http_, HttpServer::Start(std::move(listener), gate,
                                                    *server->routes_));
  AnnouncePorts(gate, http, grpc);
  return server;
}

absl::Status Server::OpenModels(const ServeCommand& options) {
  ASSIGN_OR_RETURN(const ModelLoader loader, ModelLoader::For(options));
  if (options.model.empty()) {
    LOG(INFO) << "Models in the stores: " << ListCatalog().size()
              << ". Each is loaded when a request names it.";
    models_ = NewModelPool(
        options.pool, {.load = std::bind_front(&ModelLoader::Load, loader)});
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(CatalogEntry model, EntryForCommandLine(options.model));
  if (!options.alias.empty()) model.name = options.alias;
  ASSIGN_OR_RETURN(only_model_, loader.Load(model));
  models_ = std::make_unique<OneModel>(*only_model_, std::move(model));
  return absl::OkStatus();
}

Server::~Server() {
  if (models_ != nullptr) models_->Stop();
}

}  // namespace motley
