#ifndef MOTLEY_COORDINATOR_API_GRPC_SERVER_H_
#define MOTLEY_COORDINATOR_API_GRPC_SERVER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "coordinator/api/listener.h"
#include "coordinator/api/service.h"

namespace motley {

// Serves motley.v1.Inference, with gRPC's health and reflection services. Each
// call has a thread of its own. Any thread may call.
class GrpcServer {
 public:
  // Takes the port, so that a clash shows before a model is read. Calls fail
  // with Unavailable until Attach().
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(
      const Endpoint& endpoint);

  // Gives open calls a second to end, as they do after Service::Stop(). Then
  // cancels the rest, and waits for them to return.
  virtual ~GrpcServer() = default;

  // With the real port.
  virtual const Endpoint& endpoint() const = 0;

  // `service` must outlive the server.
  virtual void Attach(const Service& service) = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_GRPC_SERVER_H_
