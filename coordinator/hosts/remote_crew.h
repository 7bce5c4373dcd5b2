// The coordinator's side of one pipeline on other machines. crew.h has theirs.

#ifndef MOTLEY_COORDINATOR_HOSTS_REMOTE_CREW_H_
#define MOTLEY_COORDINATOR_HOSTS_REMOTE_CREW_H_

#include <cstdint>
#include <map>
#include <memory>

#include "absl/status/statusor.h"
#include "coordinator/hosts/line.h"
#include "coordinator/hosts/session.h"
#include "coordinator/supervisor/other_machines.h"

namespace motley {

struct RemoteCrewSetup {
  int64_t id = 0;  // Never used before.
  internal::Plan plan;
  internal::StoredModel model;
  // One for each machine of the plan but the coordinator's.
  std::map<int, std::shared_ptr<Session>> sessions;
  OtherMachines::OnFailure on_failure;
};

// OtherMachines::Open(). Both references must outlive the result.
absl::StatusOr<std::unique_ptr<RemoteWorkers>> OpenRemoteCrew(
    RemoteCrewSetup setup, const Links& links, Switchboard& switchboard);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_REMOTE_CREW_H_
