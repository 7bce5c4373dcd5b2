// Ollama's routes that run a model. docs/api.md lists their fields.

#ifndef MOTLEY_COORDINATOR_API_OLLAMA_DIALECT_H_
#define MOTLEY_COORDINATOR_API_OLLAMA_DIALECT_H_

#include "absl/status/status.h"
#include "coordinator/api/dialect.h"
#include "coordinator/api/server_call.h"

namespace motley::ollama_dialect {

// Given nothing to answer, these load the model, or unload it if `keep_alive`
// is zero.
absl::Status Chat(const ServerCall& call);
absl::Status Generate(const ServerCall& call);

absl::Status Embed(const ServerCall& call);
absl::Status EmbedOne(const Call& call);

}  // namespace motley::ollama_dialect

#endif  // MOTLEY_COORDINATOR_API_OLLAMA_DIALECT_H_
