#ifndef MOTLEY_CLI_CLIENT_H_
#define MOTLEY_CLI_CLIENT_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cli/access_options.h"
#include "cli/server_records.h"
#include "motley/v1/inference.pb.h"

namespace grpc {
class Channel;
class ClientContext;
}  // namespace grpc

namespace motley {

// A client of motley.v1.Inference. It connects directly, whatever http_proxy
// says.
class Client {
 public:
  // Of a server that the user runs on this machine. A client connects at its
  // first call.
  static Client OfLocal(const ServerRecord& record);

  // HOST:PORT, or only the port for this machine. With "https://" before it, or
  // with an authority, it speaks TLS.
  static absl::StatusOr<Client> OfAddress(absl::string_view address,
                                          const ClientOptions& options);

  const std::string& address() const { return address_; }

  // Gives up after a few seconds.
  absl::StatusOr<v1::GetStatusResponse> GetStatus() const;

  // Waits until it is ready. NotFound if the server has no such model, and
  // Unimplemented if it is too old to load one.
  absl::StatusOr<v1::ModelStatus> LoadModel(const std::string& name) const;

  // Hands the answer to `on_delta` as it comes. Ends with the error of
  // `on_delta` if it has one, and with Cancelled soon after `interrupted`,
  // which is called on another thread, returns true.
  absl::StatusOr<v1::Finish> Chat(
      const v1::ChatRequest& request,
      absl::FunctionRef<absl::Status(const v1::Delta&)> on_delta,
      absl::FunctionRef<bool()> interrupted) const;

 private:
  struct Tls {
    std::string authority;  // In PEM. Empty means the system's.
    std::string name;       // That the server must prove, if not its address.
  };

  Client(std::string address, std::string key, const std::optional<Tls>& tls);

  void ShowKey(grpc::ClientContext& context) const;

  std::string address_;
  std::string key_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace motley

#endif  // MOTLEY_CLI_CLIENT_H_
