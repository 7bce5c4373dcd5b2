#ifndef MOTLEY_COORDINATOR_API_HTTP_GUARD_H_
#define MOTLEY_COORDINATOR_API_HTTP_GUARD_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "coordinator/api/gate.h"
#include "coordinator/api/http.h"

namespace motley {

// Judges a request by its header, before its body is read: the name that it
// calls the server by, the page that sent it, and its key. Any thread may call.
class HttpGuard {
 public:
  // The reply to a request that goes no further.
  struct Verdict {
    int status = 0;
    std::string error;  // Empty for a preflight that is granted.
  };

  // `gate` must outlive the guard. A server that others can reach takes any
  // name, unless the gate's rules list some.
  HttpGuard(const Gate& gate, bool on_loopback);

  // Also sets the headers for CORS, which any reply needs.
  std::optional<Verdict> Screen(const HttpRequest& request,
                                HttpResponder& responder) const;

 private:
  // Both take lower case.
  bool KnowsHost(absl::string_view host) const;
  bool TrustsOrigin(absl::string_view origin, absl::string_view host) const;

  const Gate& gate_;
  const bool checks_host_;
  const std::vector<std::string> origins_;
  const std::vector<std::string> hosts_;
  const std::string own_name_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_HTTP_GUARD_H_
