// llama-server's own routes. docs/api.md lists their fields.

#ifndef MOTLEY_COORDINATOR_API_LLAMA_DIALECT_H_
#define MOTLEY_COORDINATOR_API_LLAMA_DIALECT_H_

#include "absl/status/status.h"
#include "coordinator/api/dialect.h"
#include "coordinator/api/server_call.h"

namespace motley::llama_dialect {

absl::Status Completion(const Call& call);
absl::Status FillIn(const Call& call);
absl::Status Embed(const Call& call);
absl::Status Tokenize(const Call& call);
absl::Status Detokenize(const Call& call);
absl::Status ApplyTemplate(const Call& call);
absl::Status Props(const Call& call);
absl::Status Slots(const ServerCall& call);

// Fails with Unimplemented, and says why none is needed.
absl::Status SlotAction(const ServerCall& call);

}  // namespace motley::llama_dialect

#endif  // MOTLEY_COORDINATOR_API_LLAMA_DIALECT_H_
