#include "cli/server.h"

#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <limits>
#include <string>
#include <system_error>
#include <utility>

#include "absl/memory/memory.h"
#include "base/status.h"
#include "cli/keep_grpc.h"
#include "cli/ollama_settings.h"
#include "coordinator/api/listener.h"
#include "coordinator/engine/engine.h"
#include "coordinator/engine/spread_engine.h"
#include "glog/logging.h"
#include "model/gguf/gguf_file.h"
#include "model/hub/store.h"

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

// Takes the value that the file recommends, if it has one from 0 to `highest`.
template <typename T>
void ReadRecommended(const Metadata& metadata, absl::string_view name,
                     int highest, T& setting) {
  const std::string key = absl::StrCat("general.sampling.", name);
  if (!metadata.Has(key)) return;
  const double value = metadata.Float(key).value_or(-1);
  if (value >= 0 && value <= highest) {
    setting = static_cast<T>(value);
  } else {
    LOG(WARNING) << "Ignoring the model's " << key
                 << ": it is not a number from 0 to " << highest << ".";
  }
}

SamplerSettings RecommendedBy(const Metadata& metadata) {
  SamplerSettings sampler;
  ReadRecommended(metadata, "temp", 100, sampler.temperature);
  ReadRecommended(metadata, "top_k", std::numeric_limits<int>::max(),
                  sampler.top_k);
  ReadRecommended(metadata, "top_p", 1, sampler.top_p);
  ReadRecommended(metadata, "min_p", 1, sampler.min_p);
  return sampler;
}

// None for a reranker.
std::optional<Pooling> PoolingOf(const Metadata& metadata) {
  const absl::string_view architecture =
      metadata.String("general.architecture").value_or("");
  const int64_t type =
      metadata.Int(absl::StrCat(architecture, ".pooling_type")).value_or(0);
  if (type == 4) return std::nullopt;
  if (type == 1) return Pooling::kMean;
  return type == 2 ? Pooling::kCls : Pooling::kLast;
}

void ApplyFlags(const RequestFlags& flags, RequestDefaults& defaults) {
  SamplerSettings& sampler = defaults.sampler;
  const auto take = [](const auto& flag, auto& setting) {
    setting = flag.value_or(setting);
  };
  take(flags.temperature, sampler.temperature);
  take(flags.top_k, sampler.top_k);
  take(flags.top_p, sampler.top_p);
  take(flags.min_p, sampler.min_p);
  take(flags.penalty_window, sampler.penalty_window);
  take(flags.repeat_penalty, sampler.repeat_penalty);
  take(flags.frequency_penalty, sampler.frequency_penalty);
  take(flags.presence_penalty, sampler.presence_penalty);
  if (flags.seed) defaults.seed = flags.seed;
  if (flags.max_tokens) defaults.max_tokens = flags.max_tokens;
  defaults.thinking = flags.thinking;
}

// The alias, or else the file's name or the name that was typed.
std::string NameOf(const ServeCommand& options, const std::string& path) {
  if (!options.alias.empty()) return options.alias;
  return path == options.model ? std::filesystem::path(path).filename().string()
                               : options.model;
}

absl::StatusOr<std::unique_ptr<Service>> LoadService(
    const ServeCommand& options) {
  ASSIGN_OR_RETURN(const FoundModel found, FindModelAndSettings(options.model));
  const std::string& path = found.path;
  ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  std::error_code ignored;
  Service::Parts parts = {
      .name = NameOf(options, path),
      .path = std::filesystem::absolute(path, ignored).string(),
      .defaults = {.sampler = RecommendedBy(file.metadata())}};
  PlanOptions plan = options.plan;
  if (found.ollama) {
    RETURN_IF_ERROR(ApplyOllamaSettings(*found.ollama, parts.defaults, plan));
  }
  plan.stored_encoder = found.encoder();
  ApplyFlags(options.request, parts.defaults);
  parts.defaults.pooling =
      options.pooling ? options.pooling : PoolingOf(file.metadata());
  parts.defaults.infill_tokens = plan.batch_tokens;
  // First, so that the workers load while the vocabulary does.
  ASSIGN_OR_RETURN(parts.engine,
                   options.hosts ? StartSpreadEngine(file, plan, *options.hosts)
                                 : StartEngine(file, plan));

  absl::StatusOr<std::unique_ptr<Tokenizer>> tokenizer =
      Tokenizer::Load(file.metadata());
  RETURN_IF_ERROR(WithContext(tokenizer.status(), path));
  parts.tokenizer = *std::move(tokenizer);
  // Otherwise the model could emit a token that has no text.
  if (parts.tokenizer->size() < parts.engine->info().vocabulary) {
    return absl::InvalidArgumentError(absl::StrCat(
        path, ": The weights are for ", parts.engine->info().vocabulary,
        " tokens, but the vocabulary has ", parts.tokenizer->size(),
        ". The file is damaged; download or convert it again."));
  }

  parts.chat_template = ChatTemplate::Load(file.metadata(), *parts.tokenizer);
  LOG_IF(WARNING, !parts.chat_template.ok())
      << path << ": Chat requests will fail, and only plain prompts work: "
      << parts.chat_template.status().message();
  return std::make_unique<Service>(std::move(parts));
}

std::vector<ThrottleWatcher::Card> LocalCardsOf(const Service& service) {
  std::vector<ThrottleWatcher::Card> cards;
  for (const WorkerStatus& worker : service.engine().status().workers) {
    if (worker.card_uuid.empty() || !worker.host.empty()) continue;
    cards.push_back({worker.device, worker.card_uuid});
  }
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
  ASSIGN_OR_RETURN(server->grpc_,
                   GrpcServer::Start({http.host, options.grpc_port}));
  const Endpoint& grpc = server->grpc_->endpoint();

  ASSIGN_OR_RETURN(server->service_, LoadService(options));
  server->models_ = std::make_unique<OneModel>(*server->service_);
  server->grpc_->Attach(*server->service_);
  server->watcher_.emplace(
      [&service = *server->service_] { return LocalCardsOf(service); });

  // Before HTTP answers, so that a server that is healthy can also be found.
  server->record_ = {.grpc_address = grpc.Local().ToString(),
                     .http_address = http.Local().ToString(),
                     .shared = shared};
  absl::StatusOr<PublishedRecord> published =
      PublishedRecord::Create(server->record_);
  if (published.ok()) {
    server->published_.emplace(*std::move(published));
  } else {
    LOG(WARNING) << "Other commands will need --server to find this one: "
                 << published.status().message();
  }

  server->routes_ = std::make_unique<HttpRoutes>(*server->models_);
  ASSIGN_OR_RETURN(server->http_,
                   HttpServer::Start(std::move(listener), *server->routes_));
  LOG(INFO) << "Listening on http://" << http.ToString() << ", and for gRPC on "
            << grpc.ToString();
  LOG_IF(WARNING, !http.IsLoopback())
      << "Anyone who can reach " << http.host
      << " can use the model: there is no key and no TLS.";
  return server;
}

Server::~Server() {
  if (models_ != nullptr) models_->Stop();
}

}  // namespace motley
