#include "cli/access.h"

#include <sys/random.h>

#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "cli/console.h"
#include "coordinator/api/client_socket.h"
#include "coordinator/hosts/certificates.h"
#include "glog/logging.h"

namespace motley {
namespace {

absl::StatusOr<std::string> MakeUpKey() {
  char bytes[24];
  if (getrandom(bytes, sizeof(bytes), 0) != sizeof(bytes)) {
    return SystemError("Cannot make up a key");
  }
  return absl::BytesToHexString({bytes, sizeof(bytes)});
}

absl::StatusOr<Identity> ReadTls(const AccessOptions& options) {
  Identity tls;
  ASSIGN_OR_RETURN(tls.certificate,
                   ReadSmallFile(*options.certificate_file, "--ssl-cert-file"));
  ASSIGN_OR_RETURN(tls.key,
                   ReadSmallFile(*options.private_key_file, "--ssl-key-file"));
  // gRPC, which gets them first, would not say what is wrong.
  RETURN_IF_ERROR(MakeTlsContext(tls).status());
  return tls;
}

}  // namespace

void HideKeys(absl::Span<char*> arguments) {
  for (const char* name : kKeyVariables) unsetenv(name);
  MaskKeys(arguments);
}

absl::StatusOr<std::vector<std::string>> ReadKeys(const KeyOptions& options) {
  std::vector<std::string> keys = options.keys;
  if (!options.file) return keys;
  ASSIGN_OR_RETURN(const std::string text,
                   ReadSmallFile(*options.file, "--api-key-file"));
  for (const absl::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n',
                      absl::SkipWhitespace())) {
    const absl::string_view key = absl::StripAsciiWhitespace(line);
    if (key.front() != '#') keys.emplace_back(key);
  }
  if (keys.size() > options.keys.size()) return keys;
  return absl::InvalidArgumentError(
      absl::StrCat("--api-key-file ", *options.file,
                   " holds no key. Write one on each line, as `openssl rand "
                   "-hex 24` does."));
}

absl::StatusOr<std::unique_ptr<Gate>> OpenGate(const AccessOptions& options,
                                               const std::string& host,
                                               const Endpoint& http,
                                               ServerRecord& record) {
  GateRules rules = {.origins = options.origins,
                     .hosts = options.hosts,
                     .timeout = options.timeout_seconds > 0
                                    ? absl::Seconds(options.timeout_seconds)
                                    : absl::InfiniteDuration()};
  if (http.IsLoopback() && host != http.host) rules.hosts.push_back(host);
  ASSIGN_OR_RETURN(rules.keys, ReadKeys(options.keys));
  if (!rules.keys.empty()) {
    ASSIGN_OR_RETURN(record.key, MakeUpKey());
    rules.keys.push_back(record.key);
  }
  if (options.certificate_file) {
    ASSIGN_OR_RETURN(rules.tls, ReadTls(options));
    ASSIGN_OR_RETURN(rules.local_tls, MakeUpIdentity());
    record.certificate = rules.local_tls->certificate;
  }
  return std::make_unique<Gate>(std::move(rules));
}

void AnnouncePorts(const Gate& gate, const Endpoint& http,
                   const Endpoint& grpc) {
  const bool tls = gate.rules().tls.has_value();
  LOG(INFO) << "Listening on " << (tls ? "https://" : "http://")
            << http.ToString() << ", and for gRPC on " << grpc.ToString();
  if (http.IsLoopback()) return;
  LOG_IF(WARNING, !gate.has_keys())
      << "Anyone who can reach " << http.host
      << " can use this server: there is no key. Set one with --api-key.";
  LOG_IF(INFO, gate.has_keys() && !tls)
      << "Keys and prompts cross the network in the clear. TLS needs "
         "--ssl-cert-file and --ssl-key-file.";
}

void Drain(Gate& gate, int seconds) {
  gate.Close();
  if (gate.open_requests() == 0) return;
  LOG(INFO) << "Stopping. Open requests have " << seconds
            << " s to finish; another signal ends them at once.";
  const absl::Time deadline = absl::Now() + absl::Seconds(seconds);
  while (gate.open_requests() > 0 && absl::Now() < deadline && !TakeSignal()) {
    absl::SleepFor(absl::Milliseconds(10));
  }
}

}  // namespace motley
