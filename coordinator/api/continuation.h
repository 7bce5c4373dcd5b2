#ifndef MOTLEY_COORDINATOR_API_CONTINUATION_H_
#define MOTLEY_COORDINATOR_API_CONTINUATION_H_

#include "absl/status/statusor.h"
#include "coordinator/api/json.h"
#include "coordinator/chat/chat_template.h"
#include "model/tokenizer/prompt_text.h"

namespace motley {

// Renders `variables`, which come from ReadConversation(). If the last message
// is the assistant's and calls no tool, its turn is left open: the prompt ends
// with its text, unchanged and literal.
absl::StatusOr<PromptText> RenderOrContinue(const ChatTemplate& chat_template,
                                            Json variables);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_CONTINUATION_H_
