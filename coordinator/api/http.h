// What an HTTP server and the code behind its routes know of each other.

#ifndef MOTLEY_COORDINATOR_API_HTTP_H_
#define MOTLEY_COORDINATOR_API_HTTP_H_

#include <map>
#include <string>

#include "absl/strings/string_view.h"

namespace motley {

struct HttpRequest {
  // Empty if it is absent. `name` is in lower case.
  absl::string_view Header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? absl::string_view() : found->second;
  }

  std::string method;
  std::string path;  // Without the query.
  std::string body;
  std::string query;  // Without the "?".
  // By name in lower case. ", " joins the values of one that is repeated.
  std::map<std::string, std::string> headers;
};

// Takes one reply: Send(), or BeginStream() and any number of Stream(). A call
// may wait for a slow client, and does nothing once the client is gone.
class HttpResponder {
 public:
  virtual ~HttpResponder() = default;

  // Of the request that it answers. Empty if that was not read so far.
  virtual absl::string_view path() const { return ""; }

  // For the reply that has yet to begin. It replaces an earlier value.
  virtual void SetHeader(absl::string_view /*name*/,
                         absl::string_view /*value*/) {}

  virtual void Send(int status, absl::string_view content_type,
                    absl::string_view body) = 0;

  // Begins a reply with status 200, which ends when the handler returns.
  virtual void BeginStream(absl::string_view content_type) = 0;
  virtual void Stream(absl::string_view bytes) = 0;

  // Whether the client has hung up or the server is stopping. Never waits.
  virtual bool Abandoned() = 0;
};

// Called on many threads at once, one for each connection.
class HttpHandler {
 public:
  virtual ~HttpHandler() = default;

  // Must reply, or return soon after `responder` is abandoned.
  virtual void Handle(const HttpRequest& request,
                      HttpResponder& responder) const = 0;

  // Words an error that the server found by itself, such as too large a body or
  // a wrong key, in the protocol of `responder.path()`.
  virtual void Refuse(int status, absl::string_view message,
                      HttpResponder& responder) const = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_HTTP_H_
