// What the user says about other machines, on either side.

#ifndef MOTLEY_COORDINATOR_HOSTS_HOST_OPTIONS_H_
#define MOTLEY_COORDINATOR_HOSTS_HOST_OPTIONS_H_

#include <optional>
#include <string>
#include <vector>

namespace motley {

// The first of these that is set counts, and after them $MOTLEY_TOKEN.
struct TokenOptions {
  std::optional<std::string> text;  // --token
  std::optional<std::string> file;  // --token-file
};

struct RosterOptions {
  std::string listen;  // --listen-workers
  int expected = 1;    // --expect-workers
  TokenOptions token;
  // --tls-cert, --tls-key: paths, both or neither.
  std::optional<std::string> certificate;
  std::optional<std::string> key;
};

struct AgentOptions {
  std::string join;
  TokenOptions token;
  std::optional<std::string> authority;  // --tls-ca: a path. It turns TLS on.
  // Each of the rest is chosen if it is empty.
  std::string name;
  std::string listen;  // For other agents.
  std::string store;
  std::vector<std::string> devices;
  std::optional<int> threads;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_HOST_OPTIONS_H_
