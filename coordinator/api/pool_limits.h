#ifndef MOTLEY_COORDINATOR_API_POOL_LIMITS_H_
#define MOTLEY_COORDINATOR_API_POOL_LIMITS_H_

#include "absl/time/time.h"

namespace motley {

// Of a server that loads models on demand.
struct PoolLimits {
  int loaded_models = 3;
  int waiting_requests = 512;  // For a model, rather than for one of its slots.
  absl::Duration keep_alive = absl::Minutes(5);  // Unless a request says.
  absl::Duration load_timeout = absl::Minutes(30);
  bool fixed_context = false;  // Requests cannot ask for another.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_POOL_LIMITS_H_
