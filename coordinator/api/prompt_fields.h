// The forms in which HTTP clients send what is not a conversation.

#ifndef MOTLEY_COORDINATOR_API_PROMPT_FIELDS_H_
#define MOTLEY_COORDINATOR_API_PROMPT_FIELDS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "coordinator/api/dialect.h"

namespace motley {

struct Encoding {
  bool add_bos = true;  // If the content begins with text.
  bool parse_special = true;
};

// Reads a text, or a list of texts and token ids that are joined.
absl::StatusOr<std::vector<int32_t>> ReadTokens(const Json& content,
                                                absl::string_view name,
                                                const Service& service,
                                                Encoding encoding);

// The body's `prompt`, or each of them if it is a list without a token id. The
// result has at least one.
absl::StatusOr<std::vector<const Json*>> FindPrompts(const Json& body);

// Reads the only one into `request`. It is as for ReadTokens(), or has images,
// which this encodes: {"prompt_string", "multimodal_data"}.
absl::Status ReadPrompt(const Call& call, Request& request);

// Reads `input` or `content`, `dimensions` and `embd_normalize`.
absl::StatusOr<EmbeddingRequest> ReadEmbeddingRequest(const Call& call);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_PROMPT_FIELDS_H_
