#ifndef MOTLEY_COORDINATOR_API_RESOLVER_H_
#define MOTLEY_COORDINATOR_API_RESOLVER_H_

#include <sys/socket.h>

#include "absl/status/statusor.h"
#include "coordinator/api/listener.h"

namespace motley {

struct SocketAddress {
  int family() const { return storage.ss_family; }
  const sockaddr* get() const {
    return reinterpret_cast<const sockaddr*>(&storage);
  }

  sockaddr_storage storage = {};
  socklen_t size = 0;
};

// Asks the system. Of a name with both kinds of address, such as localhost, it
// takes IPv4, which every client tries. Unavailable, with only the cause.
absl::StatusOr<SocketAddress> Resolve(const Endpoint& endpoint);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_RESOLVER_H_
