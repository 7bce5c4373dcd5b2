#ifndef MOTLEY_COORDINATOR_API_LISTENER_H_
#define MOTLEY_COORDINATOR_API_LISTENER_H_

#include <string>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"

namespace motley {

struct Endpoint {
  // "127.0.0.1:8080", "[::1]:8080".
  std::string ToString() const;
  bool IsLoopback() const;
  // What a client on this machine dials: loopback in place of "any address".
  Endpoint Local() const;

  std::string host;
  int port = 0;
};

// A TCP socket that listens. It does not block, and children do not inherit it.
struct Listener {
  FileDescriptor socket;
  Endpoint endpoint;  // With a numeric host, and the real port.
};

// The host may be a name, and port 0 picks a free one. A port is never shared
// with another process. An error advises changing one of the flags.
absl::StatusOr<Listener> Listen(const Endpoint& endpoint, const char* port_flag,
                                const char* host_flag = "--host");

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_LISTENER_H_
