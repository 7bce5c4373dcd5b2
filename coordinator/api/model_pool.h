#ifndef MOTLEY_COORDINATOR_API_MODEL_POOL_H_
#define MOTLEY_COORDINATOR_API_MODEL_POOL_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/api/models.h"
#include "coordinator/api/pool_limits.h"
#include "coordinator/planner/plan_options.h"

namespace motley {

// Where a pool gets its models.
struct ModelSource {
  std::function<absl::StatusOr<CatalogEntry>(const std::string& name)> find =
      FindInCatalog;

  // Returns while the workers load. Aborted asks that a neighbour be unloaded.
  // It is called by one thread, and only once the neighbours are ready.
  std::function<absl::StatusOr<std::unique_ptr<Service>>(
      const CatalogEntry& model, std::optional<int> context_tokens,
      std::vector<MemoryUse> neighbours)>
      load;
};

// The models of the stores, loaded on demand in order of arrival and one at a
// time. To make room it unloads the idle model that was used longest ago. If
// none is idle it waits, and new requests for that model wait behind it.
std::unique_ptr<Models> NewModelPool(PoolLimits limits, ModelSource source);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_MODEL_POOL_H_
