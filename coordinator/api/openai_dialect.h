// OpenAI's routes, with llama-server's additions. docs/api.md lists their
// fields.

#ifndef MOTLEY_COORDINATOR_API_OPENAI_DIALECT_H_
#define MOTLEY_COORDINATOR_API_OPENAI_DIALECT_H_

#include "absl/status/status.h"
#include "coordinator/api/dialect.h"

namespace motley::openai_dialect {

absl::Status ChatCompletions(const Call& call);
absl::Status Completions(const Call& call);
absl::Status Embed(const Call& call);

}  // namespace motley::openai_dialect

#endif  // MOTLEY_COORDINATOR_API_OPENAI_DIALECT_H_
