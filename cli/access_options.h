#ifndef MOTLEY_CLI_ACCESS_OPTIONS_H_
#define MOTLEY_CLI_ACCESS_OPTIONS_H_

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"

namespace motley {

// Each may hold keys, with commas between them.
inline constexpr const char* kKeyVariables[] = {
    "MOTLEY_API_KEY", "LLAMA_API_KEY", "LLAMA_ARG_API_KEY"};

struct KeyOptions {
  std::vector<std::string> keys;
  std::optional<std::string> file;  // Has more.
};

// Who may use a server.
struct AccessOptions {
  KeyOptions keys;
  // Both or neither.
  std::optional<std::string> certificate_file;
  std::optional<std::string> private_key_file;
  std::vector<std::string> origins;
  std::vector<std::string> hosts;
  int timeout_seconds = 60;
  int drain_seconds = 5;  // `docker stop` allows 10 in all.
};

// What a command shows to the server that it names.
struct ClientOptions {
  KeyOptions keys;  // The first counts.
  std::optional<std::string> authority_file;
};

// Overwrites each value of --api-key among strings, or C strings.
template <typename Arguments>
void MaskKeys(Arguments& arguments) {
  bool key_follows = false;
  for (auto& argument : arguments) {
    const absl::string_view text = argument;
    const absl::string_view flag = text.substr(0, text.find('='));
    if (std::exchange(key_follows, false)) {
      std::fill_n(&argument[0], text.size(), '*');
    } else if (flag == "--api-key" || flag == "--api_key") {
      key_follows = flag == text;
      for (size_t i = flag.size() + 1; i < text.size(); ++i) argument[i] = '*';
    }
  }
}

}  // namespace motley

#endif  // MOTLEY_CLI_ACCESS_OPTIONS_H_
