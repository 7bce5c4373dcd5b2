// The fields that llama-server reads on all of its routes.

#ifndef MOTLEY_COORDINATOR_API_REQUEST_OPTIONS_H_
#define MOTLEY_COORDINATOR_API_REQUEST_OPTIONS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "coordinator/api/dialect.h"

namespace motley {

// Reads a token id that must be in the vocabulary.
absl::StatusOr<int32_t> ReadToken(const Json& value, absl::string_view name,
                                  const Tokenizer& tokenizer);

// Reads everything but the prompt. Refuses a field that asks for what motley
// cannot do, where ignoring it would change the answer. `choices` gets `n`;
// without it, only one answer can be asked for.
absl::StatusOr<Request> ReadRequestOptions(const Call& call,
                                           int* choices = nullptr);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_REQUEST_OPTIONS_H_
