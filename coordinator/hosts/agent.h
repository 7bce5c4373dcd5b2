#ifndef MOTLEY_COORDINATOR_HOSTS_AGENT_H_
#define MOTLEY_COORDINATOR_HOSTS_AGENT_H_

#include <stop_token>

#include "absl/status/status.h"
#include "coordinator/hosts/host_options.h"

namespace motley {

// Lends this machine to a coordinator elsewhere: it starts, watches and kills
// ordinary workers on its behalf. Whenever the coordinator is lost it ends
// them, and tries to join again. It returns when it is stopped, or with what
// trying again cannot mend, such as a wrong token.
absl::Status RunAgent(const AgentOptions& options, const std::stop_token& stop);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_AGENT_H_
