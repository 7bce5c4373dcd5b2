#ifndef MOTLEY_COORDINATOR_API_HTTP_SERVER_H_
#define MOTLEY_COORDINATOR_API_HTTP_SERVER_H_

#include <atomic>
#include <list>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "base/file_descriptor.h"
#include "coordinator/api/client_socket.h"
#include "coordinator/api/gate.h"
#include "coordinator/api/http.h"
#include "coordinator/api/http_connection.h"
#include "coordinator/api/http_guard.h"
#include "coordinator/api/listener.h"

namespace motley {

inline constexpr int kMaxHttpConnections = 1024;

// Serves each connection on a thread of its own, so that a client that is slow,
// idle or waiting for an answer holds up no other.
class HttpServer {
 public:
  // `gate` and `handler` must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(
      Listener listener, Gate& gate, const HttpHandler& handler);

  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  // Breaks off every connection, and waits for the handler's calls to return.
  ~HttpServer();

 private:
  struct Client {
    bool turned_away = false;
    std::atomic<bool> done = false;
    std::jthread thread;
  };

  HttpServer(Listener listener, FileDescriptor stop, TlsContext tls, Gate& gate,
             const HttpHandler& handler);

  void AcceptUntilStopped();
  void Admit(FileDescriptor socket);
  void TurnAway(FileDescriptor socket, absl::Duration patience) const;

  const Listener listener_;
  const FileDescriptor stop_;  // An eventfd that every thread's waits include.
  const TlsContext tls_;       // Null without TLS.
  const HttpGuard guard_;
  const HttpSite site_;
  std::list<Client> clients_;  // Only `acceptor_` touches it.
  std::jthread acceptor_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_HTTP_SERVER_H_
