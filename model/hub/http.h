// The little of HTTP that downloading needs, over libcurl.

#ifndef MOTLEY_MODEL_HUB_HTTP_H_
#define MOTLEY_MODEL_HUB_HTTP_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace motley::hub {

struct Site {
  std::string endpoint;
  std::string variable;  // Of the environment, by which the user sets it.
  // May be empty. It goes only to the scheme, host and port of `endpoint`,
  // wherever a redirect leads.
  std::string token;
};

struct HttpRequest {
  std::string url;
  std::string accept;  // A media type, or empty for any.
  // Asks for the body from here on. A server may send all of it regardless.
  int64_t offset = 0;
  // Gets each piece of a successful response, and its place in the whole body.
  // An error ends the request.
  std::function<absl::Status(int64_t offset, absl::string_view bytes)> receive;
};

// Keeps connections open between requests. For use by one thread.
class HttpClient {
 public:
  // A request ends with Cancelled within a second of `wanted` saying no.
  HttpClient(const Site& site, std::function<bool()> wanted);

  // Follows redirects, but never from HTTPS to HTTP. Unavailable means that
  // another try may succeed; PermissionDenied, NotFound and OutOfRange stand
  // for 401 and 403, 404, and 416.
  absl::Status Get(const HttpRequest& request);

  // The Link header of the last response.
  const std::string& link() const { return link_; }
  // How long the last response asked to be left alone; 0 if it did not say.
  int64_t retry_after_seconds() const;

 private:
  // Sets `redirect` if the server points elsewhere.
  absl::Status GetOnce(const std::string& url, const HttpRequest& request,
                       std::string& redirect);

  std::unique_ptr<void, void (*)(void*)> curl_;
  std::string origin_;
  std::string variable_;
  std::string token_;
  std::function<bool()> wanted_;
  std::string link_;
};

// The variable's value without surrounding space. Empty if it is not set.
std::string Environment(const char* name);

// Percent-encodes all but the slashes.
std::string EscapePath(absl::string_view path);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_HTTP_H_
