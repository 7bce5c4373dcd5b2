// The routes that tell of the server and its models, in every dialect.

#ifndef MOTLEY_COORDINATOR_API_MODEL_ROUTES_H_
#define MOTLEY_COORDINATOR_API_MODEL_ROUTES_H_

#include "absl/status/status.h"
#include "coordinator/api/server_call.h"

namespace motley::model_routes {

absl::Status Health(const ServerCall& call);
absl::Status List(const ServerCall& call);

}  // namespace motley::model_routes

#endif  // MOTLEY_COORDINATOR_API_MODEL_ROUTES_H_
