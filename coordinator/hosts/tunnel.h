#ifndef MOTLEY_COORDINATOR_HOSTS_TUNNEL_H_
#define MOTLEY_COORDINATOR_HOSTS_TUNNEL_H_

#include <memory>
#include <thread>

#include "base/file_descriptor.h"
#include "coordinator/hosts/line.h"

namespace motley {

// Copies bytes both ways between a socket and a line, until either closes, and
// then closes the other. Two of them carry a worker's control socket across the
// network, with whatever calls are made on it.
class Tunnel {
 public:
  Tunnel(FileDescriptor socket, std::unique_ptr<Line> line);
  ~Tunnel() { Close(); }

 private:
  void CopyToLine();
  void CopyToSocket();
  void Close();

  const FileDescriptor socket_;
  const std::unique_ptr<Line> line_;
  std::jthread to_line_;
  std::jthread to_socket_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_TUNNEL_H_
