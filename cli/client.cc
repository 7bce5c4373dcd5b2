#include "cli/client.h"

#include <chrono>
#include <thread>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/notification.h"
#include "base/grpc_status.h"
#include "base/status.h"
#include "cli/access.h"
#include "coordinator/hosts/certificates.h"
#include "grpcpp/channel.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "motley/v1/inference.grpc.pb.h"

namespace motley {
namespace {

constexpr std::chrono::seconds kStatusTimeout(5);

std::string HostAndPort(absl::string_view address) {
  address = absl::StripSuffix(absl::StripPrefix(address, "http://"), "/");
  return absl::StrCat(
      absl::c_all_of(address, absl::ascii_isdigit) ? "127.0.0.1:" : "",
      address);
}

}  // namespace

Client Client::OfLocal(const ServerRecord& record) {
  std::optional<Tls> tls;
  if (!record.certificate.empty()) tls = Tls{record.certificate, kMadeUpName};
  return {record.grpc_address, record.key, tls};
}

absl::StatusOr<Client> Client::OfAddress(absl::string_view address,
                                         const ClientOptions& options) {
  ASSIGN_OR_RETURN(const std::vector<std::string> keys, ReadKeys(options.keys));
  const std::string key = keys.empty() ? "" : keys.front();
  if (!absl::c_all_of(key, absl::ascii_isprint)) {
    return absl::InvalidArgumentError(
        "gRPC cannot carry this key. Use one of printable ASCII.");
  }
  std::optional<Tls> tls;
  if (absl::ConsumePrefix(&address, "https://")) tls = Tls();
  if (options.authority_file) {
    tls = Tls();
    ASSIGN_OR_RETURN(tls->authority, ReadAuthority(*options.authority_file));
  }
  return Client(HostAndPort(address), key, tls);
}

Client::Client(std::string address, std::string key,
               const std::optional<Tls>& tls)
    : address_(std::move(address)), key_(std::move(key)) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (tls && !tls->name.empty()) arguments.SetSslTargetNameOverride(tls->name);
  channel_ = grpc::CreateCustomChannel(
      address_,
      tls ? grpc::SslCredentials({.pem_root_certs = tls->authority})
          : grpc::InsecureChannelCredentials(),
      arguments);
}

void Client::ShowKey(grpc::ClientContext& context) const {
  if (!key_.empty()) context.AddMetadata("authorization", "Bearer " + key_);
}

absl::StatusOr<v1::GetStatusResponse> Client::GetStatus() const {
  grpc::ClientContext context;
  ShowKey(context);
  context.set_deadline(std::chrono::system_clock::now() + kStatusTimeout);
  v1::GetStatusResponse response;
  const grpc::Status status =
      v1::Inference::Stub(channel_).GetStatus(&context, {}, &response);
  if (status.ok()) return response;
  if (status.error_code() == grpc::StatusCode::UNAUTHENTICATED) {
    return absl::UnauthenticatedError(absl::StrCat(
        "The server at ", address_,
        key_.empty() ? " needs a key" : " refuses the key",
        ". Pass one of its own with --api-key, or set LLAMA_API_KEY."));
  }
  return absl::UnavailableError(absl::StrCat(
      "No motley server answers at ", address_, " (", status.error_message(),
      "). Use the gRPC address that `motley serve` printed; for TLS, put "
      "https:// before it or pass --tls-ca."));
}

absl::StatusOr<v1::ModelStatus> Client::LoadModel(
    const std::string& name) const {
  grpc::ClientContext context;
  ShowKey(context);
  v1::LoadModelRequest request;
  request.set_model(name);
  v1::LoadModelResponse response;
  RETURN_IF_ERROR(FromGrpc(
      v1::Inference::Stub(channel_).LoadModel(&context, request, &response)));
  return response.model();
}

absl::StatusOr<v1::Finish> Client::Chat(
    const v1::ChatRequest& request,
    absl::FunctionRef<absl::Status(const v1::Delta&)> on_delta,
    absl::FunctionRef<bool()> interrupted) const {
  grpc::ClientContext context;
  ShowKey(context);
  v1::Inference::Stub stub(channel_);
  const auto stream = stub.Chat(&context, request);

  // Read() may wait for as long as a prompt takes.
  absl::Notification done;
  const std::jthread watcher([&] {
    while (!done.WaitForNotificationWithTimeout(absl::Milliseconds(50))) {
      if (interrupted()) context.TryCancel();
    }
  });

  absl::Status status;
  v1::Finish finish;
  for (v1::ChatResponse response; stream->Read(&response);) {
    if (response.has_finish()) finish = response.finish();
    if (status.ok()) status = on_delta(response.delta());
    if (!status.ok()) context.TryCancel();
  }
  done.Notify();
  status.Update(FromGrpc(stream->Finish()));
  RETURN_IF_ERROR(status);
  return finish;
}

}  // namespace motley
