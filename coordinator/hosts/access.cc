#include "coordinator/hosts/access.h"

#include <netdb.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <sys/socket.h>

#include <chrono>
#include <climits>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "coordinator/api/resolver.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/server_context.h"

namespace motley {
namespace {

constexpr char kTokenKey[] = "motley-token-bin";
constexpr char kVersionKey[] = "motley-version";
constexpr char kVersion[] = MOTLEY_VERSION " (protocol " MOTLEY_PROTOCOL ")";
constexpr int kMaxCalls = 1024;

// Both ends ping, so that each notices within 10 s when the other falls silent.
constexpr std::pair<const char*, int> kArguments[] = {
    {GRPC_ARG_KEEPALIVE_TIME_MS, 2000},
    {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 7500},
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
    {GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 0},
    {GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0},
    {GRPC_ARG_ALLOW_REUSEPORT, 0},
    {GRPC_ARG_ENABLE_HTTP_PROXY, 0},
    {GRPC_ARG_ENABLE_RETRIES, 0},
    // A new channel then connects at once, whatever became of the last.
    {GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1},
};

absl::string_view MetadataOf(const grpc::ServerContext& context,
                             const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

absl::StatusOr<std::string> TokenText(const TokenOptions& options) {
  if (options.text) return *options.text;
  if (options.file) return ReadSmallFile(*options.file, "--token-file");
  const char* variable = std::getenv("MOTLEY_TOKEN");
  return std::string(variable == nullptr ? "" : variable);
}

std::string NumericHost(const sockaddr* address, socklen_t size) {
  char host[NI_MAXHOST] = "";
  getnameinfo(address, size, host, sizeof(host), nullptr, 0, NI_NUMERICHOST);
  return host;
}

}  // namespace

absl::StatusOr<Token> Token::From(const TokenOptions& options) {
  ASSIGN_OR_RETURN(std::string text, TokenText(options));
  absl::StripAsciiWhitespace(&text);
  if (text.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        options.text || options.file ? "The token is empty. " : "",
        "A server and its workers on other hosts need a shared token. Make one "
        "with `openssl rand -hex 16 > token`, copy it to each machine, and "
        "pass --token-file token; or set MOTLEY_TOKEN."));
  }
  text.insert(0, "motley token ");
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return Token(std::move(digest));
}

void Token::Show(grpc::ClientContext& context) const {
  context.AddMetadata(kTokenKey, digest_);
  context.AddMetadata(kVersionKey, kVersion);
}

absl::Status Token::Admit(const grpc::ServerContext& context) const {
  const absl::string_view shown = MetadataOf(context, kTokenKey);
  if (shown.size() != digest_.size() ||
      CRYPTO_memcmp(shown.data(), digest_.data(), digest_.size()) != 0) {
    return absl::UnauthenticatedError(
        "The token is wrong. Give the worker the same one as the server.");
  }
  const absl::string_view version = MetadataOf(context, kVersionKey);
  if (version == kVersion) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "The worker is motley %s, and the server is motley %s. Build both from "
      "the same source.",
      absl::CHexEscape(version.substr(0, 100)), kVersion));
}

absl::StatusOr<Endpoint> ParseEndpoint(absl::string_view text,
                                       const char* flag) {
  const absl::string_view address = absl::StripAsciiWhitespace(text);
  const size_t colon = address.rfind(':');
  absl::string_view host = address.substr(0, colon);
  const bool bracketed =
      absl::ConsumePrefix(&host, "[") && absl::ConsumeSuffix(&host, "]");
  int port = 0;
  if (colon == absl::string_view::npos ||
      (!bracketed && absl::StrContains(host, ':')) ||
      !absl::SimpleAtoi(address.substr(colon + 1), &port) || port < 0 ||
      port > UINT16_MAX) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s is \"%s\". Pass HOST:PORT, such as 192.168.1.10:7070 or "
        "[fd00::10]:7070.",
        flag, text));
  }
  return Endpoint{host.empty() ? "0.0.0.0" : std::string(host), port};
}

Port::Port() = default;

Port::~Port() {
  if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
}

absl::StatusOr<std::unique_ptr<Port>> Port::Open(
    const Endpoint& endpoint, const char* flag,
    const std::optional<Identity>& identity,
    std::initializer_list<grpc::Service*> services) {
  std::unique_ptr<Port> port(new Port);
  // gRPC does not say why it cannot bind, so a trial comes first.
  {
    ASSIGN_OR_RETURN(const Listener trial, Listen(endpoint, flag, flag));
    port->endpoint_ = {trial.endpoint.host, endpoint.port};
  }
  auto credentials = grpc::InsecureServerCredentials();
  if (identity) {
    grpc::SslServerCredentialsOptions tls;
    tls.pem_key_cert_pairs.push_back({identity->key, identity->certificate});
    credentials = grpc::SslServerCredentials(tls);
  }
  grpc::ResourceQuota quota;
  quota.SetMaxThreads(kMaxCalls);
  grpc::ServerBuilder builder;
  builder.SetResourceQuota(quota);
  builder.SetMaxReceiveMessageSize(INT_MAX);
  for (const auto& [name, value] : kArguments) {
    builder.AddChannelArgument(name, value);
  }
  builder.AddListeningPort(port->endpoint_.ToString(), credentials,
                           &port->endpoint_.port);
  for (grpc::Service* service : services) builder.RegisterService(service);
  port->server_ = builder.BuildAndStart();
  if (port->server_ != nullptr) return port;
  return absl::UnavailableError(absl::StrFormat(
      "Cannot listen on %s. Pass another %s%s.", endpoint.ToString(), flag,
      identity ? ", or a stronger certificate" : ""));
}

absl::StatusOr<NetworkRoute> RouteTo(
    const Endpoint& endpoint, const std::optional<std::string>& authority,
    const std::string& name) {
  // gRPC's own resolver does not know all names that the system does.
  ASSIGN_OR_RETURN(const SocketAddress address, Resolve(endpoint));

  // Connecting a datagram socket sends nothing, but picks the own address.
  const FileDescriptor probe(
      socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_storage storage = {};
  auto* own = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof(storage);
  if (connect(probe.get(), address.get(), address.size) != 0 ||
      getsockname(probe.get(), own, &size) != 0) {
    return absl::UnavailableError(SystemError("no route").message());
  }

  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(INT_MAX);
  for (const auto& [key, value] : kArguments) arguments.SetInt(key, value);
  auto credentials = grpc::InsecureChannelCredentials();
  if (authority) {
    arguments.SetSslTargetNameOverride(name);
    credentials = grpc::SslCredentials({.pem_root_certs = *authority});
  }
  const Endpoint numeric = {NumericHost(address.get(), address.size),
                            endpoint.port};
  const std::string target =
      absl::StrCat(address.family() == AF_INET ? "ipv4:" : "ipv6:",
                   absl::StrReplaceAll(numeric.ToString(), {{"%", "%25"}}));
  return NetworkRoute{grpc::CreateCustomChannel(target, credentials, arguments),
                      NumericHost(own, size)};
}

std::string CallerOf(const grpc::ServerContext& context) {
  // Such as "ipv4:10.0.0.2:51234" or "ipv6:%5B::1%5D:51234".
  const std::string peer = context.peer();
  const size_t start = peer.find(':') + 1;
  return absl::StrReplaceAll(peer.substr(start, peer.rfind(':') - start),
                             {{"%5B", ""}, {"%5D", ""}});
}

}  // namespace motley
