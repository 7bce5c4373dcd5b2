#include "coordinator/api/grpc_server.h"

#include <atomic>
#include <chrono>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/grpc_status.h"
#include "base/status.h"
#include "coordinator/api/grpc_dialect.h"
#include "coordinator/api/write_watchdog.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "motley/v1/inference.grpc.pb.h"

namespace motley {
namespace {

namespace health = grpc::health::v1;

constexpr int kMaxCalls = 1024;
// A client connects again by itself.
constexpr int kMaxIdleMs = 5 * 60 * 1000;
constexpr absl::Duration kWatchInterval = absl::Milliseconds(100);
// For open calls to send their last status.
constexpr std::chrono::seconds kStopGrace(1);

absl::string_view MetadataOf(const grpc::ServerContext& context,
                             const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

// What the services of one server share.
class Site {
 public:
  explicit Site(Gate& gate) : gate_(gate) {}

  Gate& gate() const { return gate_; }
  void Attach(Models& models) { models_ = &models; }

  bool stopped() const {
    const Models* models = models_;
    return models != nullptr && models->stopping();
  }

  absl::StatusOr<Models*> models() const {
    if (stopped()) return StoppingError();
    if (Models* models = models_) return models;
    return absl::UnavailableError("The server is starting. Try again shortly.");
  }

  absl::StatusOr<Models*> ModelsFor(const grpc::ServerContext& caller) const {
    RETURN_IF_ERROR(gate_.CheckKey(MetadataOf(caller, "authorization"),
                                   MetadataOf(caller, "x-api-key")));
    return models();
  }

 private:
  Gate& gate_;
  std::atomic<Models*> models_ = nullptr;
};

class InferenceService final : public v1::Inference::Service {
 public:
  explicit InferenceService(const Site& site)
      : site_(site), watchdog_(site.gate().rules().timeout) {}

  grpc::Status Generate(
      grpc::ServerContext* context, const v1::GenerateRequest* request,
      grpc::ServerWriter<v1::GenerateResponse>* writer) override {
    return ToGrpc(Answer(*context, *request, *writer));
  }

  grpc::Status Chat(grpc::ServerContext* context,
                    const v1::ChatRequest* request,
                    grpc::ServerWriter<v1::ChatResponse>* writer) override {
    return ToGrpc(Answer(*context, *request, *writer));
  }

  grpc::Status Embed(grpc::ServerContext* context,
                     const v1::EmbedRequest* request,
                     v1::EmbedResponse* response) override {
    const auto embed = [&](const ModelLease& model, Wanted wanted) {
      ASSIGN_OR_RETURN(*response,
                       grpc_dialect::Embed(*model, *request, wanted));
      return absl::OkStatus();
    };
    return ToGrpc(WithModel(*context, *request, {request->model()}, embed));
  }

  grpc::Status Tokenize(grpc::ServerContext* context,
                        const v1::TokenizeRequest* request,
                        v1::TokenizeResponse* response) override {
    const auto tokenize = [&](const ModelLease& model, Wanted /*wanted*/) {
      *response = grpc_dialect::Tokenize(*model, *request);
      return absl::OkStatus();
    };
    return ToGrpc(WithModel(*context, *request, {request->model()}, tokenize));
  }

  grpc::Status LoadModel(grpc::ServerContext* context,
                         const v1::LoadModelRequest* request,
                         v1::LoadModelResponse* response) override {
    const auto load = [&](const ModelLease& model, Wanted wanted) {
      RETURN_IF_ERROR(AwaitReady(*model, wanted));
      *response->mutable_model() = grpc_dialect::StatusOf({model});
      return absl::OkStatus();
    };
    const ModelWish wish = {.name = request->model(),
                            .exact = !request->model().empty()};
    return ToGrpc(WithModel(*context, *request, wish, load));
  }

  // It does not enter the gate, and so still answers while the server drains.
  grpc::Status GetStatus(grpc::ServerContext* context,
                         const v1::GetStatusRequest* /*request*/,
                         v1::GetStatusResponse* response) override {
    const absl::StatusOr<Models*> models = site_.ModelsFor(*context);
    if (!models.ok()) return ToGrpc(models.status());
    response->set_version(MOTLEY_VERSION);
    response->set_draining(site_.gate().closed());
    for (const LoadedModel& loaded : (*models)->Loaded()) {
      *response->add_models() = grpc_dialect::StatusOf(loaded);
    }
    return {};
  }

 private:
  // Lets a call in, and keeps its model loaded during `work`.
  absl::Status WithModel(
      const grpc::ServerContext& context,
      const google::protobuf::Message& message, const ModelWish& wish,
      absl::FunctionRef<absl::Status(const ModelLease&, Wanted)> work) const {
    ASSIGN_OR_RETURN(Models* const models, site_.ModelsFor(context));
    ASSIGN_OR_RETURN(const auto pass, site_.gate().Enter());
    RETURN_IF_ERROR(pass->Hold(kCopiesOfBody *
                               static_cast<int64_t>(message.SpaceUsedLong())));
    // IsCancelled() is also true past the deadline.
    const auto wanted = [&context] { return !context.IsCancelled(); };
    ASSIGN_OR_RETURN(const ModelLease model, models->Acquire(wish, wanted));
    return work(model, wanted);
  }

  template <typename Message, typename Response>
  absl::Status Answer(grpc::ServerContext& context, const Message& message,
                      grpc::ServerWriter<Response>& writer) {
    const auto write = [&](const Response& response) {
      return watchdog_.Run([&] { return writer.Write(response); },
                           [&] { context.TryCancel(); });
    };
    const auto answer = [&](const ModelLease& model, Wanted wanted) {
      ASSIGN_OR_RETURN(const Request request,
                       grpc_dialect::ReadRequest(*model, message, wanted));
      ASSIGN_OR_RETURN(const std::unique_ptr<Generation> generation,
                       model->Start(request));
      Response response;
      const auto forward = [&](absl::Span<const Delta> deltas) {
        for (const Delta& delta : deltas) {
          *response.mutable_delta() =
              grpc_dialect::ToProto(delta, request, model->tokenizer());
          if (!write(response)) return false;
        }
        return wanted();
      };
      ASSIGN_OR_RETURN(const Finish finish, generation->Follow(forward));
      *response.mutable_finish() = grpc_dialect::ToProto(finish, request);
      write(response);
      return absl::OkStatus();
    };
    return WithModel(context, message, {message.model()}, answer);
  }

  const Site& site_;
  WriteWatchdog watchdog_;
};

// Asks at each call, and so always agrees with HTTP's /health.
class HealthService final : public health::Health::Service {
 public:
  using Response = health::HealthCheckResponse;

  explicit HealthService(const Site& site) : site_(site) {}

  grpc::Status Check(grpc::ServerContext* /*context*/,
                     const health::HealthCheckRequest* request,
                     Response* response) override {
    response->set_status(HealthOf(request->service()));
    if (response->status() != Response::SERVICE_UNKNOWN) return {};
    return ToGrpc(absl::NotFoundError(absl::StrCat(
        "The only service is ", v1::Inference::service_full_name(), ".")));
  }

  grpc::Status Watch(grpc::ServerContext* context,
                     const health::HealthCheckRequest* request,
                     grpc::ServerWriter<Response>* writer) override {
    Response sent;
    while (!context->IsCancelled()) {
      const bool stopped = site_.stopped();
      const Response::ServingStatus status = HealthOf(request->service());
      if (status != sent.status()) {
        sent.set_status(status);
        writer->Write(sent);
      }
      if (stopped) return ToGrpc(StoppingError());
      absl::SleepFor(kWatchInterval);
    }
    return grpc::Status::CANCELLED;
  }

 private:
  Response::ServingStatus HealthOf(const std::string& name) const {
    if (!name.empty() && name != v1::Inference::service_full_name()) {
      return Response::SERVICE_UNKNOWN;
    }
    const absl::StatusOr<Models*> models = site_.models();
    const bool ready =
        models.ok() && !site_.gate().closed() && (*models)->Health().ok();
    return ready ? Response::SERVING : Response::NOT_SERVING;
  }

  const Site& site_;
};

std::shared_ptr<grpc::ServerCredentials> CredentialsOf(const GateRules& rules) {
  if (!rules.tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  // gRPC picks by the name that a client asks for, and else takes the first.
  for (const auto& identity : {rules.tls, rules.local_tls}) {
    if (!identity) continue;
    options.pem_key_cert_pairs.push_back(
        {identity->key, identity->certificate});
  }
  return grpc::SslServerCredentials(options);
}

class Server final : public GrpcServer {
 public:
  explicit Server(Gate& gate) : site_(gate) {}

  ~Server() override {
    if (server_ == nullptr) return;
    server_->Shutdown(std::chrono::system_clock::now() + kStopGrace);
  }

  absl::Status Open(const Endpoint& wanted) {
    // gRPC does not say why it cannot bind, so a trial comes first.
    {
      ASSIGN_OR_RETURN(const Listener trial, Listen(wanted, "--grpc-port"));
      endpoint_ = {trial.endpoint.host, wanted.port};
    }

    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ResourceQuota quota;
    quota.SetMaxThreads(kMaxCalls);
    quota.Resize(kSharedBodyBytes);  // For messages on their way in.
    grpc::ServerBuilder builder;
    builder.SetResourceQuota(quota);
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kMaxIdleMs);
    builder.AddListeningPort(endpoint_.ToString(),
                             CredentialsOf(site_.gate().rules()),
                             &endpoint_.port);
    builder.RegisterService(&inference_);
    builder.RegisterService(&health_);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError(
          absl::StrCat("Cannot listen on ", wanted.ToString(),
                       ". Pass another --grpc-port."));
    }
    return absl::OkStatus();
  }

  const Endpoint& endpoint() const override { return endpoint_; }

  void Attach(Models& models) override { site_.Attach(models); }

 private:
  Endpoint endpoint_;
  Site site_;
  InferenceService inference_{site_};
  HealthService health_{site_};
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(
    const Endpoint& endpoint, Gate& gate) {
  auto server = std::make_unique<Server>(gate);
  RETURN_IF_ERROR(server->Open(endpoint));
  return server;
}

}  // namespace motley
