#include "coordinator/api/listener.h"

#include <netdb.h>
#include <sys/socket.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "coordinator/api/resolver.h"

namespace motley {
namespace {

absl::StatusOr<Endpoint> EndpointOf(const FileDescriptor& socket) {
  sockaddr_storage storage = {};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  char host[NI_MAXHOST];
  char service[NI_MAXSERV];
  int port = 0;
  if (getsockname(socket.get(), address, &size) != 0 ||
      getnameinfo(address, size, host, sizeof(host), service, sizeof(service),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0 ||
      !absl::SimpleAtoi(service, &port)) {
    return SystemError("Cannot tell which port was bound");
  }
  return Endpoint{host, port};
}

}  // namespace

std::string Endpoint::ToString() const {
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

bool Endpoint::IsLoopback() const {
  return absl::StartsWith(host, "127.") || host == "::1";
}

Endpoint Endpoint::Local() const {
  if (host == "0.0.0.0") return {"127.0.0.1", port};
  if (host == "::") return {"::1", port};
  return *this;
}

absl::StatusOr<Listener> Listen(const Endpoint& endpoint, const char* port_flag,
                                const char* host_flag) {
  const absl::StatusOr<SocketAddress> address = Resolve(endpoint);
  if (!address.ok()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "Cannot listen on \"%s\": %s. Pass %s an address of this machine.",
        endpoint.host, address.status().message(), host_flag));
  }
  FileDescriptor socket(::socket(
      address->family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (!socket.valid() ||
      setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) !=
          0 ||
      bind(socket.get(), address->get(), address->size) != 0 ||
      listen(socket.get(), SOMAXCONN) != 0) {
    const int error = errno;
    const bool is_the_port = error == EADDRINUSE || error == EACCES;
    return absl::UnavailableError(absl::StrFormat(
        "Cannot listen on %s: %s. Pass another %s.", endpoint.ToString(),
        std::generic_category().message(error),
        is_the_port ? port_flag : host_flag));
  }
  ASSIGN_OR_RETURN(Endpoint bound, EndpointOf(socket));
  return Listener{std::move(socket), std::move(bound)};
}

}  // namespace motley
