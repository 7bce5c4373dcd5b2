#include "coordinator/api/resolver.h"

#include <netdb.h>

#include <cstring>
#include <string>

namespace motley {

absl::StatusOr<SocketAddress> Resolve(const Endpoint& endpoint) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(endpoint.host.c_str(),
                      std::to_string(endpoint.port).c_str(), &hints, &found)) {
    return absl::UnavailableError(gai_strerror(error));
  }
  const addrinfo* chosen = found;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    if (each->ai_family != AF_INET) continue;
    chosen = each;
    break;
  }
  SocketAddress address = {.size = chosen->ai_addrlen};
  std::memcpy(&address.storage, chosen->ai_addr, address.size);
  freeaddrinfo(found);
  return address;
}

}  // namespace motley
