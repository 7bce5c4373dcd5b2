#ifndef MOTLEY_COORDINATOR_API_GRPC_SERVER_H_
#define MOTLEY_COORDINATOR_API_GRPC_SERVER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "coordinator/api/gate.h"
#include "coordinator/api/listener.h"
#include "coordinator/api/models.h"

namespace motley {

// Serves motley.v1.Inference, with gRPC's health and reflection services. Each
// call has a thread of its own. Any thread may call.
class GrpcServer {
 public:
  // Takes the port, so that a clash shows before a model is read. Calls fail
  // with Unavailable until Attach(). `gate` must outlive the server.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(
      const Endpoint& endpoint, Gate& gate);

  // Gives open calls a second to end, as they do after Models::Stop(). Then
  // cancels the rest, and waits for them to return.
  virtual ~GrpcServer() = default;

  // With the real port.
  virtual const Endpoint& endpoint() const = 0;

  // `models` must outlive the server.
  virtual void Attach(Models& models) = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_GRPC_SERVER_H_
