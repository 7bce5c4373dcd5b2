#include "coordinator/api/http_guard.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace motley {
namespace {

// No site can have a name under these, so none can point one at this machine.
constexpr const char* kPrivateNames[] = {"localhost", "*.localhost", "*.local",
                                         "*.internal"};
constexpr const char* kLocalPages[] = {"localhost", "*.localhost", "127.0.0.1",
                                       "0.0.0.0", "[::1]"};
// Desktop apps and editors. No site has such an origin.
constexpr const char* kAppOrigins[] = {"app://*", "file://*", "tauri://*",
                                       "vscode-webview://*", "vscode-file://*"};

template <typename Patterns>
bool MatchesAny(absl::string_view text, const Patterns& patterns) {
  return std::ranges::any_of(patterns, [&](absl::string_view pattern) {
    const std::string glob = absl::StrReplaceAll(pattern, {{"[", "\\["}});
    return fnmatch(glob.c_str(), std::string(text).c_str(), 0) == 0;
  });
}

// "a:80" of "http://a:80".
absl::string_view AuthorityOf(absl::string_view origin) {
  const size_t mark = origin.find("://");
  return mark == absl::string_view::npos ? origin : origin.substr(mark + 3);
}

// "a" of "a.:80", and "[::1]" of "[::1]:80".
absl::string_view NameOf(absl::string_view authority) {
  const size_t last = authority.find_last_of(":]");
  if (last != absl::string_view::npos && authority[last] == ':') {
    authority = authority.substr(0, last);
  }
  return absl::StripSuffix(authority, ".");
}

bool IsAddress(absl::string_view name) {
  const bool bracketed =
      absl::ConsumePrefix(&name, "[") && absl::ConsumeSuffix(&name, "]");
  in6_addr address;
  return inet_pton(bracketed ? AF_INET6 : AF_INET, std::string(name).c_str(),
                   &address) == 1;
}

// As a browser writes them.
std::vector<std::string> TidyOrigins(std::vector<std::string> origins) {
  for (std::string& origin : origins) {
    origin = absl::AsciiStrToLower(origin);
    if (!absl::EndsWith(origin, "//") && absl::EndsWith(origin, "/")) {
      origin.pop_back();
    }
  }
  return origins;
}

std::vector<std::string> TidyHosts(const std::vector<std::string>& hosts) {
  std::vector<std::string> names;
  for (const std::string& host : TidyOrigins(hosts)) {
    names.emplace_back(NameOf(AuthorityOf(host)));
  }
  return names;
}

std::string OwnName() {
  char name[HOST_NAME_MAX + 1] = "";
  gethostname(name, HOST_NAME_MAX);
  return absl::AsciiStrToLower(name);
}

// Probes have no key, and the page must load before it can ask for one.
bool NeedsKey(const HttpRequest& request) {
  if (request.method != "GET" && request.method != "HEAD") return true;
  const std::string& path = request.path;
  return path != "/health" && path != "/v1/health" && path != "/" &&
         !absl::StartsWith(path, "/page/");
}

void GrantPreflight(const HttpRequest& request, HttpResponder& responder) {
  responder.SetHeader("Access-Control-Allow-Methods",
                      "GET, HEAD, POST, DELETE");
  responder.SetHeader("Access-Control-Allow-Headers",
                      request.Header("access-control-request-headers"));
  responder.SetHeader("Access-Control-Allow-Private-Network", "true");
  responder.SetHeader("Access-Control-Max-Age", "600");
}

}  // namespace

HttpGuard::HttpGuard(const Gate& gate, bool on_loopback)
    : gate_(gate),
      checks_host_(on_loopback || !gate.rules().hosts.empty()),
      origins_(TidyOrigins(gate.rules().origins)),
      hosts_(TidyHosts(gate.rules().hosts)),
      own_name_(OwnName()) {}

std::optional<HttpGuard::Verdict> HttpGuard::Screen(
    const HttpRequest& request, HttpResponder& responder) const {
  const std::string host = absl::AsciiStrToLower(request.Header("host"));
  if (!KnowsHost(host)) {
    return Verdict{
        403, absl::StrCat("This server does not go by the name ", NameOf(host),
                          ". If that is your proxy, start the "
                          "server with --allow-host NAME.")};
  }
  responder.SetHeader("Vary", "Origin");
  const absl::string_view origin = request.Header("origin");
  if (!origin.empty()) {
    // Withholding CORS is not enough: a form's POST would still run.
    if (!TrustsOrigin(absl::AsciiStrToLower(origin), host)) {
      return Verdict{403, absl::StrCat("Pages of ", origin,
                                       " may not use this server. To let them, "
                                       "start it with --cors-origins ORIGIN.")};
    }
    responder.SetHeader("Access-Control-Allow-Origin", origin);
    responder.SetHeader("Access-Control-Expose-Headers", "Retry-After");
  }
  if (request.method == "OPTIONS") {
    if (!origin.empty()) GrantPreflight(request, responder);
    return Verdict{204, ""};
  }
  if (!NeedsKey(request)) return std::nullopt;
  const absl::Status key = gate_.CheckKey(request.Header("authorization"),
                                          request.Header("x-api-key"));
  if (key.ok()) return std::nullopt;
  responder.SetHeader("WWW-Authenticate", "Bearer");
  return Verdict{401, std::string(key.message())};
}

// A site that points its own name at this machine would be the server's own
// origin to the browser. It cannot do that with an address.
bool HttpGuard::KnowsHost(absl::string_view host) const {
  const absl::string_view name = NameOf(host);
  return !checks_host_ || name.empty() || IsAddress(name) ||
         name == own_name_ || MatchesAny(name, kPrivateNames) ||
         MatchesAny(name, hosts_);
}

bool HttpGuard::TrustsOrigin(absl::string_view origin,
                             absl::string_view host) const {
  const absl::string_view authority = AuthorityOf(origin);
  const absl::string_view name = NameOf(authority);
  // A proxy may rewrite Host, so the server's page is also known by the proxy's
  // name. But "*" there must not let in every site.
  const bool is_own_page =
      authority == host || std::ranges::find(hosts_, name) != hosts_.end();
  return is_own_page || MatchesAny(name, kLocalPages) ||
         MatchesAny(origin, kAppOrigins) || MatchesAny(origin, origins_) ||
         MatchesAny(authority, origins_);
}

}  // namespace motley
