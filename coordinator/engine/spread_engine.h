#ifndef MOTLEY_COORDINATOR_ENGINE_SPREAD_ENGINE_H_
#define MOTLEY_COORDINATOR_ENGINE_SPREAD_ENGINE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "coordinator/engine/engine.h"
#include "coordinator/hosts/host_options.h"

namespace motley {

// StartEngine() for several machines. It opens the port for them and returns.
// There can be no plan until all have joined: so long, the engine is loading,
// refuses requests, and has no slots and no cache in its info().
absl::StatusOr<std::unique_ptr<Engine>> StartSpreadEngine(
    const GgufFile& file, const PlanOptions& options,
    const RosterOptions& hosts);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_ENGINE_SPREAD_ENGINE_H_
