#ifndef MOTLEY_CLI_SERVER_H_
#define MOTLEY_CLI_SERVER_H_

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "cli/commands.h"
#include "cli/server_records.h"
#include "coordinator/api/grpc_server.h"
#include "coordinator/api/http_routes.h"
#include "coordinator/api/http_server.h"
#include "coordinator/api/models.h"
#include "coordinator/api/service.h"
#include "topology/throttling.h"

namespace motley {

// A whole coordinator in this process: its models, their workers, both ports
// and the record by which other commands find it. Destroying it stops them all.
class Server {
 public:
  // Returns while the workers load. `shared` is as in ServerRecord.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      const ServeCommand& options, bool shared);

  // Open requests first get an error that says so.
  ~Server();

  const ServerRecord& record() const { return record_; }
  Gate& gate() { return *gate_; }

  // Null if it serves the stores.
  const Service* only_model() const { return only_model_.get(); }

 private:
  Server() = default;

  absl::Status OpenModels(const ServeCommand& options);

  // Each uses those before it.
  std::unique_ptr<Gate> gate_;
  std::unique_ptr<Service> only_model_;
  std::unique_ptr<Models> models_;
  std::optional<ThrottleWatcher> watcher_;
  std::unique_ptr<HttpRoutes> routes_;
  std::unique_ptr<HttpServer> http_;
  std::unique_ptr<GrpcServer> grpc_;
  ServerRecord record_;
  std::optional<PublishedRecord> published_;
};

}  // namespace motley

#endif  // MOTLEY_CLI_SERVER_H_
