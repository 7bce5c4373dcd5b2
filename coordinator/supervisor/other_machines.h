// What the supervisor needs of machines other than its own. coordinator/hosts/
// provides it.

#ifndef MOTLEY_COORDINATOR_SUPERVISOR_OTHER_MACHINES_H_
#define MOTLEY_COORDINATOR_SUPERVISOR_OTHER_MACHINES_H_

#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "coordinator/supervisor/launch.h"

namespace motley {

// One pipeline's workers on other machines, and what joins them to the rest.
class RemoteWorkers {
 public:
  virtual ~RemoteWorkers() = default;

  // As LaunchWorker(), on the worker's own machine.
  virtual absl::StatusOr<LaunchedWorker> Launch(
      internal::LoadRequest& request, ChildProcess::OnExit on_exit) = 0;

  // Returns when `machine` has what its workers read of the model, which the
  // first call sends it. Any thread may call.
  virtual absl::Status Supply(int machine) = 0;

  // Ends the workers, and makes calls that wait for them fail. No callback runs
  // after it has returned.
  virtual void Close() = 0;
};

class OtherMachines {
 public:
  using OnFailure = std::function<void(const absl::Status&)>;

  virtual ~OtherMachines() = default;

  // Has every other machine of the plan make links of its own, and joins them
  // to `links`. `on_failure` hears, on any thread, of a machine or a connection
  // that is lost. `links` and this object must outlive the result.
  virtual absl::StatusOr<std::unique_ptr<RemoteWorkers>> Open(
      const internal::Plan& plan, const Links& links, OnFailure on_failure) = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SUPERVISOR_OTHER_MACHINES_H_
