#include "cli/client.h"

#include <chrono>
#include <thread>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/notification.h"
#include "base/status.h"
#include "grpcpp/channel.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "motley/v1/inference.grpc.pb.h"

namespace motley {
namespace {

constexpr std::chrono::seconds kStatusTimeout(5);

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()),
          status.error_message()};
}

std::string HostAndPort(absl::string_view address) {
  address = absl::StripSuffix(absl::StripPrefix(address, "http://"), "/");
  return absl::StrCat(
      absl::c_all_of(address, absl::ascii_isdigit) ? "127.0.0.1:" : "",
      address);
}

}  // namespace

Client::Client(const std::string& address) : address_(HostAndPort(address)) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  channel_ = grpc::CreateCustomChannel(
      address_, grpc::InsecureChannelCredentials(), arguments);
}

absl::StatusOr<v1::GetStatusResponse> Client::GetStatus() const {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + kStatusTimeout);
  v1::GetStatusResponse response;
  const grpc::Status status =
      v1::Inference::Stub(channel_).GetStatus(&context, {}, &response);
  if (!status.ok()) {
    return absl::UnavailableError(absl::StrCat(
        "No motley server answers at ", address_, " (", status.error_message(),
        "). Use the gRPC address that `motley serve` printed."));
  }
  if (response.models().empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("The server at ", address_, " holds no model."));
  }
  return response;
}

absl::StatusOr<v1::Finish> Client::Chat(
    const v1::ChatRequest& request,
    absl::FunctionRef<absl::Status(absl::string_view)> on_text,
    absl::FunctionRef<bool()> interrupted) const {
  grpc::ClientContext context;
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
    if (status.ok()) status = on_text(response.delta().text());
    if (!status.ok()) context.TryCancel();
  }
  done.Notify();
  status.Update(FromGrpc(stream->Finish()));
  RETURN_IF_ERROR(status);
  return finish;
}

}  // namespace motley
