#include "coordinator/api/client_socket.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace motley {
namespace {

using Bio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using Certificate = std::unique_ptr<X509, decltype(&X509_free)>;
using Key = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

Bio Reading(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())),
          BIO_free};
}

Certificate NextCertificate(const Bio& bio) {
  return {PEM_read_bio_X509(bio.get(), nullptr, nullptr, nullptr), X509_free};
}

absl::Status TlsError(absl::string_view problem, absl::string_view remedy) {
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  return absl::InvalidArgumentError(absl::StrCat(
      problem, " (", reason == nullptr ? "no reason" : reason, "). ", remedy));
}

}  // namespace

absl::StatusOr<TlsContext> MakeTlsContext(const Identity& tls) {
  TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (context == nullptr) {
    return TlsError("OpenSSL does not start", "Check its openssl.cnf.");
  }
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  SSL_CTX_set_mode(context.get(), SSL_MODE_ENABLE_PARTIAL_WRITE);
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);

  const Bio chain = Reading(tls.certificate);
  const Certificate own = NextCertificate(chain);
  if (own == nullptr ||
      SSL_CTX_use_certificate(context.get(), own.get()) != 1) {
    return TlsError("--ssl-cert-file has no usable certificate",
                    "Pass a PEM file that begins with the server's own.");
  }
  while (const Certificate signer = NextCertificate(chain)) {
    SSL_CTX_add1_chain_cert(context.get(), signer.get());
  }
  char no_passphrase[] = "";  // Or OpenSSL would ask the terminal for one.
  const Key key(PEM_read_bio_PrivateKey(Reading(tls.key).get(), nullptr,
                                        nullptr, no_passphrase),
                EVP_PKEY_free);
  if (key == nullptr || X509_check_private_key(own.get(), key.get()) != 1 ||
      SSL_CTX_use_PrivateKey(context.get(), key.get()) != 1) {
    return TlsError(
        "--ssl-key-file does not hold the certificate's key",
        "Pass the PEM file that was made with it, without a passphrase.");
  }
  ERR_clear_error();
  return context;
}

ClientSocket::ClientSocket(FileDescriptor socket, int stop, TlsContext tls)
    : socket_(std::move(socket)),
      stop_(stop),
      pending_tls_(std::move(tls)),
      tls_(nullptr, SSL_free) {}

bool ClientSocket::Read(absl::Time deadline, std::string& input) {
  // It holds a whole record, so OpenSSL keeps nothing that poll() cannot see.
  char buffer[SSL3_RT_MAX_PLAIN_LENGTH];
  Attempt attempt = {.awaits = POLLIN};
  while (attempt.awaits != 0 && Await(attempt.awaits, deadline)) {
    attempt = TryRead(buffer, sizeof(buffer));
  }
  input.append(buffer, attempt.bytes);
  return attempt.bytes > 0;
}

void ClientSocket::Write(absl::string_view bytes, absl::Duration timeout) {
  while (!bytes.empty() && !broken_) {
    const Attempt attempt = TryWrite(bytes);
    bytes.remove_prefix(attempt.bytes);
    broken_ =
        attempt.bytes == 0 &&
        (attempt.awaits == 0 || !Await(attempt.awaits, absl::Now() + timeout));
  }
}

void ClientSocket::EndOutput() {
  if (tls_ != nullptr && !broken_) SSL_shutdown(tls_.get());
  shutdown(socket_.get(), SHUT_WR);
}

bool ClientSocket::Abandoned() {
  pollfd events[] = {{socket_.get(), POLLRDHUP}, {stop_, POLLIN}};
  poll(events, 2, 0);
  if (events[0].revents != 0) broken_ = true;
  return broken_ || events[1].revents != 0;
}

ClientSocket::Attempt ClientSocket::TryRead(char* buffer, int size) {
  if (pending_tls_ != nullptr) {
    if (recv(socket_.get(), buffer, 1, MSG_PEEK) != 1) return {};
    const TlsContext context = std::exchange(pending_tls_, nullptr);
    skipped_tls_ = buffer[0] != SSL3_RT_HANDSHAKE;
    if (!skipped_tls_) {
      tls_.reset(SSL_new(context.get()));
      broken_ = tls_ == nullptr || SSL_set_fd(tls_.get(), socket_.get()) != 1;
      if (broken_) return {};
      SSL_set_accept_state(tls_.get());
    }
  }
  if (tls_ != nullptr) return AttemptOfTls(SSL_read(tls_.get(), buffer, size));
  const ssize_t bytes = recv(socket_.get(), buffer, size, 0);
  if (bytes < 0 && errno == EAGAIN) return {.awaits = POLLIN};
  return {.bytes = std::max<ssize_t>(bytes, 0)};
}

ClientSocket::Attempt ClientSocket::TryWrite(absl::string_view bytes) {
  if (pending_tls_ != nullptr) return {};
  if (tls_ != nullptr) {
    const auto size = static_cast<int>(std::min<size_t>(bytes.size(), INT_MAX));
    return AttemptOfTls(SSL_write(tls_.get(), bytes.data(), size));
  }
  const ssize_t sent =
      send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (sent < 0 && errno == EAGAIN) return {.awaits = POLLOUT};
  return {.bytes = std::max<ssize_t>(sent, 0)};
}

ClientSocket::Attempt ClientSocket::AttemptOfTls(int result) {
  if (result > 0) return {.bytes = result};
  const int error = SSL_get_error(tls_.get(), result);
  // What is left there would pass for the next call's error.
  ERR_clear_error();
  if (error == SSL_ERROR_WANT_READ) return {.awaits = POLLIN};
  if (error == SSL_ERROR_WANT_WRITE) return {.awaits = POLLOUT};
  broken_ = true;
  return {};
}

// False on a timeout, or if the server is stopping.
bool ClientSocket::Await(int16_t event, absl::Time deadline) const {
  pollfd events[] = {{socket_.get(), event}, {stop_, POLLIN}};
  int ready = 0;
  do {
    // Rounded up, so that a timeout finds the deadline passed.
    const int64_t ms = absl::ToInt64Milliseconds(
        absl::Ceil(deadline - absl::Now(), absl::Milliseconds(1)));
    ready =
        poll(events, 2, static_cast<int>(std::clamp<int64_t>(ms, 0, INT_MAX)));
  } while (ready < 0 && errno == EINTR);
  return ready > 0 && events[1].revents == 0;
}

}  // namespace motley
