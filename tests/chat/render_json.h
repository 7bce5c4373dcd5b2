#ifndef MOTLEY_TESTS_CHAT_RENDER_JSON_H_
#define MOTLEY_TESTS_CHAT_RENDER_JSON_H_

#include <string>

#include "absl/status/statusor.h"
#include "coordinator/chat/chat_template.h"

namespace motley {

// `variables` must be valid JSON.
absl::StatusOr<PromptText> RenderJson(const ChatTemplate& chat_template,
                                      const std::string& variables);

// The same for a template whose BOS and EOS are <s> and </s>.
absl::StatusOr<PromptText> RenderJson(const std::string& source,
                                      const std::string& variables);

}  // namespace motley

#endif  // MOTLEY_TESTS_CHAT_RENDER_JSON_H_
