#include "coordinator/api/grpc_server.h"

#include <atomic>
#include <chrono>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/api/grpc_dialect.h"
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
constexpr absl::Duration kWatchInterval = absl::Milliseconds(100);
// For open calls to send their last status.
constexpr std::chrono::seconds kStopGrace(1);

grpc::Status ToGrpc(const absl::Status& status) {
  // The message travels in a header, which clients limit to 8 KiB once escaped.
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, 2000))};
}

// Null until the server is attached.
using ServiceSlot = std::atomic<const Service*>;

absl::StatusOr<const Service*> Attached(const ServiceSlot& slot) {
  const Service* service = slot;
  if (service == nullptr) {
    return absl::UnavailableError("The server is starting. Try again shortly.");
  }
  if (service->stopping()) return StoppingError();
  return service;
}

template <typename Message, typename Response>
absl::Status Answer(const ServiceSlot& slot, const grpc::ServerContext& context,
                    const Message& message,
                    grpc::ServerWriter<Response>& writer) {
  ASSIGN_OR_RETURN(const Service* service, Attached(slot));
  // IsCancelled() is also true past the deadline.
  const auto wanted = [&context] { return !context.IsCancelled(); };
  ASSIGN_OR_RETURN(const Request request,
                   grpc_dialect::ReadRequest(*service, message, wanted));
  ASSIGN_OR_RETURN(const std::unique_ptr<Generation> generation,
                   service->Start(request));
  const auto forward = [&](absl::Span<const Delta> deltas) {
    for (const Delta& delta : deltas) {
      Response response;
      *response.mutable_delta() =
          grpc_dialect::ToProto(delta, request, service->tokenizer());
      if (!writer.Write(response)) return false;
    }
    return wanted();
  };
  ASSIGN_OR_RETURN(const Finish finish, generation->Follow(forward));
  Response response;
  *response.mutable_finish() = grpc_dialect::ToProto(finish, request);
  writer.Write(response);
  return absl::OkStatus();
}

absl::Status Answer(const ServiceSlot& slot, const grpc::ServerContext& context,
                    const v1::EmbedRequest& message,
                    v1::EmbedResponse& response) {
  ASSIGN_OR_RETURN(const Service* service, Attached(slot));
  const auto wanted = [&context] { return !context.IsCancelled(); };
  ASSIGN_OR_RETURN(response, grpc_dialect::Embed(*service, message, wanted));
  return absl::OkStatus();
}

class InferenceService final : public v1::Inference::Service {
 public:
  explicit InferenceService(const ServiceSlot& slot) : slot_(slot) {}

  grpc::Status Generate(
      grpc::ServerContext* context, const v1::GenerateRequest* request,
      grpc::ServerWriter<v1::GenerateResponse>* writer) override {
    return ToGrpc(Answer(slot_, *context, *request, *writer));
  }

  grpc::Status Chat(grpc::ServerContext* context,
                    const v1::ChatRequest* request,
                    grpc::ServerWriter<v1::ChatResponse>* writer) override {
    return ToGrpc(Answer(slot_, *context, *request, *writer));
  }

  grpc::Status Embed(grpc::ServerContext* context,
                     const v1::EmbedRequest* request,
                     v1::EmbedResponse* response) override {
    return ToGrpc(Answer(slot_, *context, *request, *response));
  }

  grpc::Status Tokenize(grpc::ServerContext* /*context*/,
                        const v1::TokenizeRequest* request,
                        v1::TokenizeResponse* response) override {
    const auto service = Attached(slot_);
    if (service.ok()) *response = grpc_dialect::Tokenize(**service, *request);
    return ToGrpc(service.status());
  }

  grpc::Status GetStatus(grpc::ServerContext* /*context*/,
                         const v1::GetStatusRequest* /*request*/,
                         v1::GetStatusResponse* response) override {
    const auto service = Attached(slot_);
    if (service.ok()) *response = grpc_dialect::GetStatus(**service);
    return ToGrpc(service.status());
  }

 private:
  const ServiceSlot& slot_;
};

// Asks the engine at each call, and so always agrees with HTTP's /health.
class HealthService final : public health::Health::Service {
 public:
  using Response = health::HealthCheckResponse;

  explicit HealthService(const ServiceSlot& slot) : slot_(slot) {}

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
      const motley::Service* service = slot_;
      const bool stopping = service != nullptr && service->stopping();
      const Response::ServingStatus status = HealthOf(request->service());
      if (status != sent.status()) {
        sent.set_status(status);
        writer->Write(sent);
      }
      if (stopping) return ToGrpc(StoppingError());
      absl::SleepFor(kWatchInterval);
    }
    return grpc::Status::CANCELLED;
  }

 private:
  Response::ServingStatus HealthOf(const std::string& name) const {
    if (!name.empty() && name != v1::Inference::service_full_name()) {
      return Response::SERVICE_UNKNOWN;
    }
    const auto service = Attached(slot_);
    const bool ready = service.ok() && (*service)->engine().status().state ==
                                           EngineState::kReady;
    return ready ? Response::SERVING : Response::NOT_SERVING;
  }

  const ServiceSlot& slot_;
};

class Server final : public GrpcServer {
 public:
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
    grpc::ServerBuilder builder;
    builder.SetResourceQuota(quota);
    builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddListeningPort(endpoint_.ToString(),
                             grpc::InsecureServerCredentials(),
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

  void Attach(const Service& service) override { service_ = &service; }

 private:
  Endpoint endpoint_;
  ServiceSlot service_ = nullptr;
  InferenceService inference_{service_};
  HealthService health_{service_};
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(
    const Endpoint& endpoint) {
  auto server = std::make_unique<Server>();
  RETURN_IF_ERROR(server->Open(endpoint));
  return server;
}

}  // namespace motley
