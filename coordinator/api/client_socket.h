#ifndef MOTLEY_COORDINATOR_API_CLIENT_SOCKET_H_
#define MOTLEY_COORDINATOR_API_CLIENT_SOCKET_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "base/file_descriptor.h"
#include "coordinator/hosts/certificates.h"

struct ssl_ctx_st;
struct ssl_st;

namespace motley {

using TlsContext = std::shared_ptr<ssl_ctx_st>;

// Errors name --ssl-cert-file or --ssl-key-file.
absl::StatusOr<TlsContext> MakeTlsContext(const Identity& tls);

// The server's end of one connection. It is driven with poll(), so that one
// wait covers the client, a time limit and the server's stop signal. For one
// thread. With TLS, the process must ignore SIGPIPE.
class ClientSocket {
 public:
  // `socket` must not block. Every wait ends once `stop` is readable. `tls` may
  // be null.
  ClientSocket(FileDescriptor socket, int stop, TlsContext tls);

  // Adds to `input`. False if nothing more will come in time.
  bool Read(absl::Time deadline, std::string& input);

  // Breaks the connection if the client takes nothing for `timeout`. A server
  // that is stopping still sends what the socket takes at once.
  void Write(absl::string_view bytes, absl::Duration timeout);

  // Tells the client that nothing more will be written.
  void EndOutput();

  // Whether the client has hung up or the server is stopping. Never waits.
  bool Abandoned();

  bool broken() const { return broken_; }

  // Whether the client began in plain text where TLS is due. It is answered in
  // plain text, so that it can be told.
  bool skipped_tls() const { return skipped_tls_; }

 private:
  // What came of one try to read or write.
  struct Attempt {
    int64_t bytes = 0;
    int16_t awaits = 0;  // The event after which another try may do better.
  };

  Attempt TryRead(char* buffer, int size);
  Attempt TryWrite(absl::string_view bytes);
  Attempt AttemptOfTls(int result);
  bool Await(int16_t event, absl::Time deadline) const;

  const FileDescriptor socket_;
  const int stop_;
  // Until the first byte shows what the client speaks.
  TlsContext pending_tls_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
  bool skipped_tls_ = false;
  bool broken_ = false;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_CLIENT_SOCKET_H_
