// The routes that tell of the server and its models, in every dialect.

#ifndef MOTLEY_COORDINATOR_API_MODEL_ROUTES_H_
#define MOTLEY_COORDINATOR_API_MODEL_ROUTES_H_

#include "absl/status/status.h"
#include "coordinator/api/server_call.h"

namespace motley::model_routes {

absl::Status Health(const ServerCall& call);

// OpenAI's /v1/models and /v1/models/{id}.
absl::Status List(const ServerCall& call);
absl::Status Retrieve(const ServerCall& call);

// Ollama's. docs/ollama.md lists their fields.
absl::Status Version(const ServerCall& call);
absl::Status Tags(const ServerCall& call);
absl::Status Running(const ServerCall& call);
absl::Status Show(const ServerCall& call);
absl::Status Pull(const ServerCall& call);
absl::Status Copy(const ServerCall& call);
absl::Status Delete(const ServerCall& call);

// Each fails with Unimplemented, and says what to do instead.
absl::Status Create(const ServerCall& call);
absl::Status Push(const ServerCall& call);
absl::Status Rerank(const ServerCall& call);

}  // namespace motley::model_routes

#endif  // MOTLEY_COORDINATOR_API_MODEL_ROUTES_H_
