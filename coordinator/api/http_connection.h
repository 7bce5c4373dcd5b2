#ifndef MOTLEY_COORDINATOR_API_HTTP_CONNECTION_H_
#define MOTLEY_COORDINATOR_API_HTTP_CONNECTION_H_

#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "coordinator/api/client_socket.h"
#include "coordinator/api/gate.h"
#include "coordinator/api/http.h"
#include "coordinator/api/http_guard.h"

namespace motley {

// What a request meets, in this order.
struct HttpSite {
  const HttpGuard& guard;
  Gate& gate;
  const HttpHandler& handler;
};

// Speaks HTTP/1.0 and 1.1 until the client is done, is too slow, or the server
// stops.
void ServeHttpConnection(ClientSocket& socket, const HttpSite& site);

// Answers 503. It waits up to `patience` for the request's header, so as to
// answer in its protocol.
void TurnAwayHttpConnection(ClientSocket& socket, const HttpSite& site,
                            absl::string_view reason, absl::Duration patience);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_HTTP_CONNECTION_H_
