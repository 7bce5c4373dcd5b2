// OpenAI's Responses API, without stored state. docs/api.md lists its fields.

#ifndef MOTLEY_COORDINATOR_API_RESPONSES_DIALECT_H_
#define MOTLEY_COORDINATOR_API_RESPONSES_DIALECT_H_

#include <string>

#include "absl/status/status.h"
#include "coordinator/api/dialect.h"

namespace motley::responses_dialect {

absl::Status Respond(const Call& call);
absl::Status CountTokens(const Call& call);

// All events of a stream that fails before it has an answer to begin.
std::string FailedStream(const Json& body, const absl::Status& error);

}  // namespace motley::responses_dialect

#endif  // MOTLEY_COORDINATOR_API_RESPONSES_DIALECT_H_
