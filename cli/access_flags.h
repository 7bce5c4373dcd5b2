// Only for command_line.cc, since CLI11 takes long to compile.

#ifndef MOTLEY_CLI_ACCESS_FLAGS_H_
#define MOTLEY_CLI_ACCESS_FLAGS_H_

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "base/status.h"
#include "cli/access_options.h"
#include "cli/flags.h"

namespace motley {

// Lists with commas, from each use of a flag and from variables.
class ListFlag {
 public:
  CLI::Option* AddTo(CLI::App& app, const char* name, const char* help) {
    return app.add_option(name, lists_, help)
        ->option_text("LIST")
        ->allow_extra_args(false);
  }

  bool has_empty_use() const {
    return std::ranges::any_of(lists_, [](const std::string& list) {
      return SplitList(list).empty();
    });
  }

  std::vector<std::string> Finish(
      absl::Span<const char* const> variables) const {
    std::string all = absl::StrJoin(lists_, ",");
    for (const char* name : variables) {
      const char* value = std::getenv(name);
      if (value != nullptr) absl::StrAppend(&all, ",", value);
    }
    return SplitList(all);
  }

 private:
  std::vector<std::string> lists_;
};

class KeyFlags {
 public:
  void AddTo(CLI::App& app, const char* group, const char* help) {
    keys_.AddTo(app, "--api-key", help)->group(group);
    AddFlag(app, "--api-key-file", "FILE", file_, "The same, one on each line")
        ->envname("LLAMA_ARG_API_KEY_FILE")
        ->group(group);
  }

  absl::StatusOr<KeyOptions> Finish() const {
    // As from a shell variable that is not set.
    if (keys_.has_empty_use()) {
      return absl::InvalidArgumentError(
          "--api-key is empty. Give it a key, or leave it out.");
    }
    return KeyOptions{keys_.Finish(kKeyVariables), file_};
  }

 private:
  ListFlag keys_;
  std::optional<std::string> file_;
};

// Of `motley serve`.
class AccessFlags {
 public:
  void AddTo(CLI::App& app) {
    constexpr char kGroup[] = "Access";
    keys_.AddTo(app, kGroup, "Clients need one of these keys ($LLAMA_API_KEY)");
    for (CLI::Option* option : {
             AddFlag(app, "--ssl-cert-file", "FILE", options_.certificate_file,
                     "Speak only TLS to clients, with this certificate")
                 ->envname("LLAMA_ARG_SSL_CERT_FILE"),
             AddFlag(app, "--ssl-key-file", "FILE", options_.private_key_file,
                     "Its key")
                 ->envname("LLAMA_ARG_SSL_KEY_FILE"),
             origins_.AddTo(app, "--cors-origins",
                            "Let these sites' pages in ($OLLAMA_ORIGINS)"),
             hosts_.AddTo(app, "--allow-host",
                          "Answer to these names too, such as a proxy's"),
             AddFlag(app, "--timeout", "N", options_.timeout_seconds,
                     "Seconds that a client may stall (60)")
                 ->envname("LLAMA_ARG_TIMEOUT"),
             AddFlag(app, "--drain-timeout", "N", options_.drain_seconds,
                     "Seconds that open requests get after SIGTERM (5)")
                 ->envname("MOTLEY_DRAIN_TIMEOUT")
                 ->check(CLI::Range(0, std::numeric_limits<int>::max())),
         }) {
      option->group(kGroup);
    }
  }

  absl::StatusOr<AccessOptions> Finish() const {
    AccessOptions options = options_;
    if (options.certificate_file.has_value() !=
        options.private_key_file.has_value()) {
      return absl::InvalidArgumentError(
          "TLS needs both --ssl-cert-file and --ssl-key-file.");
    }
    ASSIGN_OR_RETURN(options.keys, keys_.Finish());
    options.origins =
        origins_.Finish({"OLLAMA_ORIGINS", "LLAMA_ARG_CORS_ORIGINS"});
    // A Compose file hands on the quotes of OLLAMA_ORIGINS="*".
    for (std::string& origin : options.origins) {
      std::erase_if(origin, [](char c) { return c == '"' || c == '\''; });
    }
    options.hosts = hosts_.Finish({"MOTLEY_ALLOW_HOSTS"});
    return options;
  }

 private:
  AccessOptions options_;
  KeyFlags keys_;
  ListFlag origins_;
  ListFlag hosts_;
};

// Of the commands that take --server.
class ClientFlags {
 public:
  void AddTo(CLI::App& app) {
    keys_.AddTo(app, "Options", "The key for --server ($LLAMA_API_KEY)");
    AddFlag(app, "--tls-ca", "FILE", authority_file_,
            "Use TLS: that server's certificate, or its signer's");
  }

  absl::StatusOr<ClientOptions> Finish() const {
    ASSIGN_OR_RETURN(const KeyOptions keys, keys_.Finish());
    return ClientOptions{keys, authority_file_};
  }

 private:
  KeyFlags keys_;
  std::optional<std::string> authority_file_;
};

}  // namespace motley

#endif  // MOTLEY_CLI_ACCESS_FLAGS_H_
