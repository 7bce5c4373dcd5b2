// What spread_engine.cc needs of engine.cc.

#ifndef MOTLEY_COORDINATOR_ENGINE_PIPELINE_ENGINE_H_
#define MOTLEY_COORDINATOR_ENGINE_PIPELINE_ENGINE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "coordinator/engine/engine.h"
#include "coordinator/hosts/roster.h"

namespace motley {

// StartEngine(), also on the machines of `roster` unless that is null. It must
// have settled, and must outlive the engine.
absl::StatusOr<std::unique_ptr<Engine>> StartPipelineEngine(
    const GgufFile& file, const PlanOptions& options, Roster* roster);

// What no machine has a say in. A request may hold its whole trained context.
absl::StatusOr<EngineInfo> InfoBeforePlan(const GgufFile& file,
                                          const PlanOptions& options);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_ENGINE_PIPELINE_ENGINE_H_
