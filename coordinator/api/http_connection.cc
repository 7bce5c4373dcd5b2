// Beast parses the requests. The socket is driven with poll(), so that one wait
// covers the client, a time limit and the server's stop signal.

#include "coordinator/api/http_connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/units.h"
#include "boost/beast/http/error.hpp"
#include "boost/beast/http/parser.hpp"
#include "boost/beast/http/status.hpp"
#include "boost/beast/http/string_body.hpp"
#include "coordinator/api/request.h"

namespace motley {
namespace {

namespace http = boost::beast::http;
using Parser = http::request_parser<http::string_body>;

constexpr int64_t kMaxHeaderBytes = 64 * kKiB;
constexpr absl::Duration kMaxStall = absl::Minutes(1);
constexpr absl::Duration kMaxLinger = absl::Seconds(5);

absl::string_view View(boost::beast::string_view text) {
  return {text.data(), text.size()};
}

class Connection final : public HttpResponder {
 public:
  Connection(FileDescriptor socket, int stop, absl::Duration max_stall,
             const HttpHandler& handler)
      : socket_(std::move(socket)),
        stop_(stop),
        max_stall_(max_stall),
        handler_(handler) {}

  void Serve() {
    do {
      const std::optional<HttpRequest> request = ReadRequest();
      if (!request) return;
      handler_.Handle(*request, *this);
      if (std::exchange(chunked_, false)) Write("0\r\n\r\n");
    } while (keep_alive_ && !broken_);
  }

  // Sends an error, and ends the connection.
  void Refuse(int status, absl::string_view message) {
    keep_alive_ = false;
    handler_.Refuse(status, message, *this);
    // Closing with input unread resets the connection, and a client that is
    // still sending would lose the reply.
    shutdown(socket_.get(), SHUT_WR);
    const absl::Time deadline = absl::Now() + std::min(kMaxLinger, max_stall_);
    while (Read(deadline - absl::Now()) && absl::Now() < deadline) {
      input_.clear();
    }
  }

  absl::string_view path() const override { return path_; }

  void SetHeader(absl::string_view name, absl::string_view value) override {
    headers_[std::string(name)] =
        std::string(value.substr(0, value.find_first_of("\r\n")));
  }

  void Send(int status, absl::string_view content_type,
            absl::string_view body) override {
    Write(absl::StrCat(Head(status, content_type), "Content-Length: ",
                       body.size(), "\r\n\r\n", wants_body_ ? body : ""));
  }

  void BeginStream(absl::string_view content_type) override {
    // HTTP/1.0 has no chunks: its streams end with the connection.
    chunked_ = version_ >= 11;
    if (!chunked_) keep_alive_ = false;
    // The second field keeps nginx from holding the stream back.
    Write(absl::StrCat(Head(200, content_type),
                       "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n",
                       chunked_ ? "Transfer-Encoding: chunked\r\n" : "",
                       "\r\n"));
  }

  void Stream(absl::string_view bytes) override {
    if (!chunked_) {
      Write(bytes);
    } else if (!bytes.empty()) {
      Write(absl::StrCat(absl::Hex(bytes.size()), "\r\n", bytes, "\r\n"));
    }
  }

  bool Abandoned() override {
    pollfd events[] = {{socket_.get(), POLLRDHUP}, {stop_, POLLIN}};
    poll(events, 2, 0);
    if (events[0].revents != 0) broken_ = true;
    // A server that is stopping still sends what the socket takes at once.
    return broken_ || events[1].revents != 0;
  }

 private:
  // Returns nothing if the connection is over, having said why if it can.
  std::optional<HttpRequest> ReadRequest() {
    wants_body_ = true;
    path_.clear();
    headers_.clear();
    Parser parser;
    parser.header_limit(kMaxHeaderBytes);
    parser.body_limit(kMaxRequestBytes);
    while (!parser.is_header_done()) {
      if (!Advance(parser)) return std::nullopt;
    }
    auto& message = parser.get();
    version_ = message.version();
    keep_alive_ = message.keep_alive();
    wants_body_ = message.method() != http::verb::head;
    if (version_ >= 11 &&
        absl::EqualsIgnoreCase(View(message[http::field::expect]),
                               "100-continue")) {
      Write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    parser.eager(true);
    while (!parser.is_done()) {
      if (!Advance(parser)) return std::nullopt;
    }
    HttpRequest request = {.method = std::string(View(message.method_string())),
                           .path = path_,
                           .body = std::move(message.body())};
    const absl::string_view target = View(message.target());
    request.query.assign(
        std::min(target.begin() + path_.size() + 1, target.end()),
        target.end());
    for (const auto& field : message) {
      std::string& value =
          request.headers[absl::AsciiStrToLower(View(field.name_string()))];
      absl::StrAppend(&value, value.empty() ? "" : ", ", View(field.value()));
    }
    return request;
  }

  // Gives the parser the input, or reads more if that is no use to it yet.
  bool Advance(Parser& parser) {
    // Some clients follow a body with a line break.
    if (!parser.got_some()) input_.erase(0, input_.find_first_not_of("\r\n"));
    boost::beast::error_code error = http::error::need_more;
    if (!input_.empty()) {
      error = {};
      input_.erase(0, parser.put(boost::asio::buffer(input_), error));
    }
    if (path_.empty()) {
      const absl::string_view target = View(parser.get().target());
      path_ = std::string(target.substr(0, target.find('?')));
    }
    if (!error) return true;
    if (error == http::error::body_limit) {
      Refuse(413, absl::StrCat("The body passes the limit of ",
                               FormatBytes(kMaxRequestBytes), "."));
    } else if (error == http::error::header_limit ||
               (error == http::error::need_more &&
                input_.size() > kMaxHeaderBytes)) {
      Refuse(431, absl::StrCat("The header passes the limit of ",
                               FormatBytes(kMaxHeaderBytes), "."));
    } else if (error != http::error::need_more) {
      Refuse(400, absl::StrCat(
                      "The request is not valid HTTP/1.1: ", error.message(),
                      ". This port speaks neither TLS nor gRPC."));
    } else {
      return Read(max_stall_);
    }
    return false;
  }

  std::string Head(int status, absl::string_view content_type) const {
    std::string head = absl::StrCat(
        "HTTP/1.1 ", status, " ",
        View(http::obsolete_reason(static_cast<http::status>(status))),
        "\r\nServer: motley\r\nContent-Type: ", content_type,
        "\r\nConnection: ", keep_alive_ ? "keep-alive" : "close", "\r\n");
    for (const auto& [name, value] : headers_) {
      absl::StrAppend(&head, name, ": ", value, "\r\n");
    }
    return head;
  }

  // False on a timeout, or if the server is stopping.
  bool Await(int16_t event, absl::Duration timeout) const {
    pollfd events[] = {{socket_.get(), event}, {stop_, POLLIN}};
    const int64_t timeout_ms =
        std::max<int64_t>(absl::ToInt64Milliseconds(timeout), 0);
    int ready = 0;
    do {
      ready = poll(events, 2, static_cast<int>(timeout_ms));
    } while (ready < 0 && errno == EINTR);
    return ready > 0 && events[1].revents == 0;
  }

  // Adds to `input_`. False if nothing more will come in time.
  bool Read(absl::Duration timeout) {
    char buffer[16 * kKiB];
    while (Await(POLLIN, timeout)) {
      const ssize_t bytes = recv(socket_.get(), buffer, sizeof(buffer), 0);
      if (bytes > 0) input_.append(buffer, bytes);
      if (bytes >= 0 || errno != EAGAIN) return bytes > 0;
    }
    return false;
  }

  void Write(absl::string_view bytes) {
    while (!bytes.empty() && !broken_) {
      const ssize_t sent =
          send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (sent >= 0) {
        bytes.remove_prefix(sent);
      } else {
        broken_ = errno != EAGAIN || !Await(POLLOUT, max_stall_);
      }
    }
  }

  const FileDescriptor socket_;
  const int stop_;
  const absl::Duration max_stall_;
  const HttpHandler& handler_;
  std::string input_;  // Received, and not yet parsed.
  bool broken_ = false;

  // Of the current request.
  std::string path_;
  std::map<std::string, std::string> headers_;  // Of its reply.
  unsigned version_ = 11;
  bool keep_alive_ = false;
  bool wants_body_ = true;
  bool chunked_ = false;
};

}  // namespace

void ServeHttpConnection(FileDescriptor socket, const FileDescriptor& stop,
                         const HttpHandler& handler) {
  Connection(std::move(socket), stop.get(), kMaxStall, handler).Serve();
}

void TurnAwayHttpConnection(FileDescriptor socket, absl::string_view reason,
                            const HttpHandler& handler) {
  Connection(std::move(socket), /*stop=*/-1, absl::ZeroDuration(), handler)
      .Refuse(503, reason);
}

}  // namespace motley
