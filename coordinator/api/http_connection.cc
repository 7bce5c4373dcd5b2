// Beast parses the requests, and nothing more.

#include "coordinator/api/http_connection.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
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
using Verdict = HttpGuard::Verdict;

constexpr int64_t kMaxHeaderBytes = 64 * kKiB;
// What a body must keep up, once it has used the timeout.
constexpr int64_t kMinBytesPerSecond = 8 * kKiB;
// About what a small value of JSON takes once it is parsed.
constexpr int64_t kBytesPerValue = 64;
constexpr absl::Duration kMaxLinger = absl::Seconds(5);
constexpr char kRetrySeconds[] = "2";

absl::string_view View(boost::beast::string_view text) {
  return {text.data(), text.size()};
}

// As much as the parser has seen, without the body.
HttpRequest HeaderOf(const Parser& parser) {
  const auto& message = parser.get();
  HttpRequest request = {.method = std::string(View(message.method_string()))};
  std::tie(request.path, request.query) = std::pair<std::string, std::string>(
      absl::StrSplit(View(message.target()), absl::MaxSplits('?', 1)));
  for (const auto& field : message) {
    std::string& value =
        request.headers[absl::AsciiStrToLower(View(field.name_string()))];
    absl::StrAppend(&value, value.empty() ? "" : ", ", View(field.value()));
  }
  return request;
}

// Estimates the memory that a body will take as JSON, while it arrives.
class BodyScales {
 public:
  int64_t Weigh(absl::string_view body) {
    for (const char byte : body.substr(seen_bytes_)) {
      values_ += byte == ',' || byte == '[' || byte == '{';
    }
    seen_bytes_ = body.size();
    // The commas may well be text, and any one body must fit.
    return kCopiesOfBody * std::ssize(body) +
           std::min(kBytesPerValue * values_, kSharedBodyBytes / 4);
  }

 private:
  size_t seen_bytes_ = 0;
  int64_t values_ = 0;
};

Verdict BodyTooLarge() {
  return {413, absl::StrCat("The body passes the limit of ",
                            FormatBytes(kMaxRequestBytes), ".")};
}

Verdict Busy(const absl::Status& status) {
  return {503, std::string(status.message())};
}

// A connection that is over has nobody to tell.
Verdict Gone() { return {}; }

// One request and its reply. A step that yields a verdict is the last.
class Exchange final : public HttpResponder {
 public:
  // `input` has been received, and not yet parsed.
  Exchange(ClientSocket& socket, std::string& input, const HttpSite& site,
           absl::Duration timeout)
      : socket_(socket), input_(input), site_(site), timeout_(timeout) {
    parser_.header_limit(kMaxHeaderBytes);
    // Its own limit would refuse a body before the guard has seen the header.
    parser_.body_limit(std::numeric_limits<uint64_t>::max());
  }

  // Returns whether the connection can take another request.
  bool Serve() {
    if (const std::optional<Verdict> verdict = Answer()) Deliver(*verdict);
    return keep_alive_ && !socket_.broken();
  }

  void TurnAway(absl::string_view reason) {
    if (!ReadHeader()) site_.guard.Screen(request_, *this);
    keep_alive_ = false;
    Deliver({503, std::string(reason)});
  }

  absl::string_view path() const override { return request_.path; }

  void SetHeader(absl::string_view name, absl::string_view value) override {
    headers_[std::string(name)] =
        std::string(value.substr(0, value.find_first_of("\r\n")));
  }

  void Send(int status, absl::string_view content_type,
            absl::string_view body) override {
    if (status == 503) headers_.try_emplace("Retry-After", kRetrySeconds);
    if (status != 204) {
      SetHeader("Content-Type", content_type);
      SetHeader("Content-Length", absl::StrCat(body.size()));
    }
    Write(absl::StrCat(Head(status), request_.method == "HEAD" ? "" : body));
  }

  void BeginStream(absl::string_view content_type) override {
    // HTTP/1.0 has no chunks: its streams end with the connection.
    chunked_ = parser_.get().version() >= 11;
    if (chunked_) {
      SetHeader("Transfer-Encoding", "chunked");
    } else {
      keep_alive_ = false;
    }
    SetHeader("Content-Type", content_type);
    SetHeader("Cache-Control", "no-cache");
    SetHeader("X-Accel-Buffering", "no");  // Or nginx holds the stream back.
    Write(Head(200));
  }

  void Stream(absl::string_view bytes) override {
    if (!chunked_) {
      Write(bytes);
    } else if (!bytes.empty()) {
      Write(absl::StrCat(absl::Hex(bytes.size()), "\r\n", bytes, "\r\n"));
    }
  }

  bool Abandoned() override { return socket_.Abandoned(); }

 private:
  std::optional<Verdict> Answer() {
    if (auto verdict = ReadHeader()) return verdict;
    keep_alive_ = parser_.get().keep_alive();
    if (socket_.skipped_tls()) {
      return Verdict{400, "This port speaks TLS. Use https://."};
    }
    if (auto verdict = site_.guard.Screen(request_, *this)) return verdict;
    const auto pass = site_.gate.Enter();
    if (!pass.ok()) return Busy(pass.status());
    if (auto verdict = ReadBody(**pass)) return verdict;
    site_.handler.Handle(request_, *this);
    if (chunked_) Write("0\r\n\r\n");
    return std::nullopt;
  }

  void Deliver(const Verdict& verdict) {
    const bool input_is_unread = !parser_.is_done();
    if (input_is_unread) keep_alive_ = false;
    std::string().swap(parser_.get().body());
    if (verdict.status == 0) return;
    if (verdict.error.empty()) {
      Send(verdict.status, "", "");
    } else {
      site_.handler.Refuse(verdict.status, verdict.error, *this);
    }
    if (!input_is_unread) return;
    // Closing with input unread resets the connection, and a client that is
    // still sending would lose the reply.
    socket_.EndOutput();
    const absl::Time deadline = absl::Now() + std::min(kMaxLinger, timeout_);
    while (socket_.Read(deadline, input_) && absl::Now() < deadline) {
      input_.clear();
    }
  }

  std::optional<Verdict> ReadHeader() {
    const absl::Time idle_deadline = absl::Now() + timeout_;
    // Some clients follow a body with a line break.
    while (input_.erase(0, input_.find_first_not_of("\r\n")).empty()) {
      if (absl::Now() > idle_deadline || !socket_.Read(idle_deadline, input_)) {
        return Gone();
      }
    }
    const absl::Time deadline = absl::Now() + timeout_;
    std::optional<Verdict> verdict;
    while (!verdict && !parser_.is_header_done()) verdict = Advance(deadline);
    request_ = HeaderOf(parser_);
    return verdict;
  }

  std::optional<Verdict> ReadBody(Gate::Pass& pass) {
    if (parser_.content_length().value_or(0) > kMaxRequestBytes) {
      return BodyTooLarge();
    }
    if (parser_.get().version() >= 11 &&
        absl::EqualsIgnoreCase(request_.Header("expect"), "100-continue")) {
      Write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    parser_.body_limit(kMaxRequestBytes);
    parser_.eager(true);
    std::string& body = parser_.get().body();
    BodyScales scales;
    const absl::Time start = absl::Now();
    while (!parser_.is_done()) {
      const absl::Time earned =
          start + absl::Seconds(std::ssize(body)) / kMinBytesPerSecond;
      if (auto verdict = Advance(std::min(earned, absl::Now()) + timeout_)) {
        return verdict;
      }
      const absl::Status held = pass.Hold(scales.Weigh(body));
      if (!held.ok()) return Busy(held);
    }
    request_.body = std::move(body);
    return std::nullopt;
  }

  // Gives the parser the input, or reads more if that is no use to it yet.
  std::optional<Verdict> Advance(absl::Time deadline) {
    boost::beast::error_code error = http::error::need_more;
    if (!input_.empty()) {
      error = {};
      input_.erase(0, parser_.put(boost::asio::buffer(input_), error));
    }
    if (!error) return std::nullopt;
    if (error == http::error::body_limit) return BodyTooLarge();
    if (error == http::error::header_limit ||
        (error == http::error::need_more && input_.size() > kMaxHeaderBytes)) {
      return Verdict{431, absl::StrCat("The header passes the limit of ",
                                       FormatBytes(kMaxHeaderBytes), ".")};
    }
    if (error != http::error::need_more) {
      return Verdict{
          400,
          absl::StrCat("The request is not valid HTTP/1.1: ", error.message(),
                       ". gRPC has a port of its own, and TLS needs "
                       "--ssl-cert-file.")};
    }
    if (absl::Now() < deadline && socket_.Read(deadline, input_)) {
      return std::nullopt;
    }
    if (absl::Now() < deadline) return Gone();
    return Verdict{408, absl::StrCat("The request comes too slowly for the "
                                     "server's --timeout of ",
                                     absl::FormatDuration(timeout_), ".")};
  }

  std::string Head(int status) {
    if (site_.gate.closed()) keep_alive_ = false;
    std::string head = absl::StrCat(
        "HTTP/1.1 ", status, " ",
        View(http::obsolete_reason(static_cast<http::status>(status))),
        "\r\nServer: motley\r\nConnection: ",
        keep_alive_ ? "keep-alive" : "close", "\r\n");
    for (const auto& [name, value] : headers_) {
      absl::StrAppend(&head, name, ": ", value, "\r\n");
    }
    return head + "\r\n";
  }

  void Write(absl::string_view bytes) { socket_.Write(bytes, timeout_); }

  ClientSocket& socket_;
  std::string& input_;
  const HttpSite& site_;
  const absl::Duration timeout_;
  Parser parser_;
  HttpRequest request_;
  std::map<std::string, std::string> headers_;  // Of the reply.
  bool keep_alive_ = false;
  bool chunked_ = false;
};

}  // namespace

void ServeHttpConnection(ClientSocket& socket, const HttpSite& site) {
  std::string input;
  while (Exchange(socket, input, site, site.gate.rules().timeout).Serve()) {
  }
  socket.EndOutput();
}

void TurnAwayHttpConnection(ClientSocket& socket, const HttpSite& site,
                            absl::string_view reason, absl::Duration patience) {
  std::string input;
  Exchange(socket, input, site, patience).TurnAway(reason);
}

}  // namespace motley
