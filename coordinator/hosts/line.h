// Streams of frames between two machines.

#ifndef MOTLEY_COORDINATOR_HOSTS_LINE_H_
#define MOTLEY_COORDINATOR_HOSTS_LINE_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "coordinator/hosts/access.h"
#include "motley/internal/hosts.pb.h"

namespace motley {

// Either end of one. One thread may read while another writes. Destroying it
// breaks it, and what has not been read by then may be lost.
class Line {
 public:
  virtual ~Line() = default;

  // Both wait, and return false once the line is broken.
  virtual bool Read(internal::Frame& frame) = 0;
  virtual bool Write(const internal::Frame& frame) = 0;

  // Any thread may call.
  virtual void Break() = 0;
};

internal::LineKey KeyOf(int64_t crew, internal::LineKey::Kind kind, int index);

// Returns once the switchboard at the other end holds the line.
absl::StatusOr<std::unique_ptr<Line>> Dial(const NetworkRoute& route,
                                           const Token& token,
                                           const internal::LineKey& key);

// Answers Dial(), and holds each line until it is taken or its caller hangs up.
class Switchboard {
 public:
  static std::unique_ptr<Switchboard> Create(Token token);
  virtual ~Switchboard() = default;

  // For a Port, which must go after the lines and before the switchboard.
  virtual grpc::Service* service() = 0;

  // Does not wait. Any thread may call.
  virtual absl::StatusOr<std::unique_ptr<Line>> Take(
      const internal::LineKey& key) = 0;
};

internal::Error ToError(const absl::Status& status);
absl::Status FromError(const internal::Error& error);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_LINE_H_
