#include "coordinator/api/http_server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "glog/logging.h"

namespace motley {
namespace {

// Connections beyond the limit get a moment to say what they want, unless there
// are more of them than this.
constexpr int kMaxTurningAway = 64;
constexpr absl::Duration kTurningAwayPatience = absl::Seconds(1);

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    Listener listener, Gate& gate, const HttpHandler& handler) {
  TlsContext tls;
  if (gate.rules().tls) {
    ASSIGN_OR_RETURN(tls, MakeTlsContext(*gate.rules().tls));
  }
  FileDescriptor stop(eventfd(0, EFD_CLOEXEC));
  if (!stop.valid()) return SystemError("Cannot start the HTTP server");
  return absl::WrapUnique(new HttpServer(std::move(listener), std::move(stop),
                                         std::move(tls), gate, handler));
}

HttpServer::HttpServer(Listener listener, FileDescriptor stop, TlsContext tls,
                       Gate& gate, const HttpHandler& handler)
    : listener_(std::move(listener)),
      stop_(std::move(stop)),
      tls_(std::move(tls)),
      guard_(gate, listener_.endpoint.IsLoopback()),
      site_{guard_, gate, handler},
      acceptor_([this] { AcceptUntilStopped(); }) {}

HttpServer::~HttpServer() { eventfd_write(stop_.get(), 1); }

void HttpServer::AcceptUntilStopped() {
  while (true) {
    pollfd events[] = {{listener_.socket.get(), POLLIN}, {stop_.get(), POLLIN}};
    poll(events, 2, -1);
    if (events[1].revents != 0) return;
    FileDescriptor socket(accept4(listener_.socket.get(), nullptr, nullptr,
                                  SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket.valid()) {
      Admit(std::move(socket));
    } else {
      // Without a spare descriptor the listener stays readable; do not spin.
      absl::SleepFor(absl::Milliseconds(5));
    }
  }
}

void HttpServer::Admit(FileDescriptor socket) {
  clients_.remove_if([](const Client& client) { return client.done.load(); });
  if (clients_.size() >= kMaxHttpConnections + kMaxTurningAway) {
    TurnAway(std::move(socket), absl::ZeroDuration());
    return;
  }
  const bool full = std::ranges::count(clients_, false, &Client::turned_away) >=
                    kMaxHttpConnections;
  // A token should leave at once, however small.
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  Client& client = clients_.emplace_back();
  client.turned_away = full;
  try {
    client.thread =
        std::jthread([this, &client, owned = std::move(socket)]() mutable {
          if (client.turned_away) {
            TurnAway(std::move(owned), kTurningAwayPatience);
          } else {
            ClientSocket connection(std::move(owned), stop_.get(), tls_);
            ServeHttpConnection(connection, site_);
          }
          client.done = true;
        });
  } catch (const std::system_error& error) {
    LOG(WARNING) << "Dropped a connection for lack of a thread: "
                 << error.what();
    clients_.pop_back();
  }
}

void HttpServer::TurnAway(FileDescriptor socket,
                          absl::Duration patience) const {
  ClientSocket connection(std::move(socket), stop_.get(), tls_);
  TurnAwayHttpConnection(
      connection, site_,
      absl::StrCat("The server is at its limit of ", kMaxHttpConnections,
                   " connections. Close idle ones, or try again later."),
      patience);
}

}  // namespace motley
