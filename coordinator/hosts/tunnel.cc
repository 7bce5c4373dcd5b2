#include "coordinator/hosts/tunnel.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "absl/strings/string_view.h"

namespace motley {
namespace {

bool SendAll(int socket, absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    if (sent > 0) bytes.remove_prefix(sent);
  }
  return true;
}

}  // namespace

Tunnel::Tunnel(FileDescriptor socket, std::unique_ptr<Line> line)
    : socket_(std::move(socket)), line_(std::move(line)) {
  fcntl(socket_.get(), F_SETFL, 0);  // It now blocks; the other end need not.
  to_line_ = std::jthread(&Tunnel::CopyToLine, this);
  to_socket_ = std::jthread(&Tunnel::CopyToSocket, this);
}

void Tunnel::CopyToLine() {
  internal::Frame frame;
  for (;;) {
    char block[16384];
    const ssize_t bytes = recv(socket_.get(), block, sizeof(block), 0);
    if (bytes < 0 && errno == EINTR) continue;
    if (bytes <= 0) break;
    frame.set_data(block, bytes);
    if (!line_->Write(frame)) break;
  }
  Close();
}

void Tunnel::CopyToSocket() {
  for (internal::Frame frame; line_->Read(frame);) {
    if (!SendAll(socket_.get(), frame.data())) break;
  }
  Close();
}

void Tunnel::Close() {
  shutdown(socket_.get(), SHUT_RDWR);
  line_->Break();
}

}  // namespace motley
