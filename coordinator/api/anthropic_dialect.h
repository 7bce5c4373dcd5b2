// Anthropic's Messages API. docs/api.md lists its fields.

#ifndef MOTLEY_COORDINATOR_API_ANTHROPIC_DIALECT_H_
#define MOTLEY_COORDINATOR_API_ANTHROPIC_DIALECT_H_

#include "absl/status/status.h"
#include "coordinator/api/dialect.h"

namespace motley::anthropic_dialect {

absl::Status Messages(const Call& call);
absl::Status CountTokens(const Call& call);

}  // namespace motley::anthropic_dialect

#endif  // MOTLEY_COORDINATOR_API_ANTHROPIC_DIALECT_H_
