// Who may connect to whom: every port and call between machines is made here,
// so that none goes without the token, the version check and the keepalives.

#ifndef MOTLEY_COORDINATOR_HOSTS_ACCESS_H_
#define MOTLEY_COORDINATOR_HOSTS_ACCESS_H_

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "coordinator/api/listener.h"
#include "coordinator/hosts/certificates.h"
#include "coordinator/hosts/host_options.h"

namespace grpc {
class Channel;
class ClientContext;
class Server;
class ServerContext;
class Service;
class Status;
}  // namespace grpc

namespace motley {

// The shared secret. Only its digest is kept and sent.
class Token {
 public:
  // Blanks around the token do not count. It fails if there is none.
  static absl::StatusOr<Token> From(const TokenOptions& options);

  // Adds itself, and this build's version, to a call.
  void Show(grpc::ClientContext& context) const;

  // Unauthenticated for another token, and FailedPrecondition, which names both
  // versions, for another build. Call it before reading anything.
  absl::Status Admit(const grpc::ServerContext& context) const;

 private:
  explicit Token(std::string digest) : digest_(std::move(digest)) {}

  std::string digest_;
};

// Reads the HOST:PORT of `flag`. An empty host is any address.
absl::StatusOr<Endpoint> ParseEndpoint(absl::string_view text,
                                       const char* flag);

// An open port. Destroying it cancels its calls and waits for their handlers.
class Port {
 public:
  // With an `identity`, it speaks only TLS. Errors advise changing `flag`.
  static absl::StatusOr<std::unique_ptr<Port>> Open(
      const Endpoint& endpoint, const char* flag,
      const std::optional<Identity>& identity,
      std::initializer_list<grpc::Service*> services);
  ~Port();

  const Endpoint& endpoint() const { return endpoint_; }

 private:
  Port();

  Endpoint endpoint_;
  std::unique_ptr<grpc::Server> server_;
};

struct NetworkRoute {
  std::shared_ptr<grpc::Channel> channel;
  std::string own_host;  // This machine's address on the way there.
};

// Looks the host up; the first call connects. With an `authority` it speaks
// TLS, and that must have signed a certificate for `name`.
absl::StatusOr<NetworkRoute> RouteTo(
    const Endpoint& endpoint, const std::optional<std::string>& authority,
    const std::string& name);

// The caller's address, without its port.
std::string CallerOf(const grpc::ServerContext& context);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_ACCESS_H_
