#ifndef MOTLEY_COORDINATOR_API_METRICS_H_
#define MOTLEY_COORDINATOR_API_METRICS_H_

#include "absl/status/status.h"
#include "coordinator/api/server_call.h"

namespace motley {

// Replies with the series of docs/page.md, in Prometheus's text format. They
// are read from each engine's status at the time, and no model is loaded.
absl::Status Metrics(const ServerCall& call);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_METRICS_H_
