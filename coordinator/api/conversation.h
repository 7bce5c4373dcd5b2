#ifndef MOTLEY_COORDINATOR_API_CONVERSATION_H_
#define MOTLEY_COORDINATOR_API_CONVERSATION_H_

#include "absl/status/statusor.h"
#include "coordinator/api/attachments.h"
#include "coordinator/api/json.h"

namespace motley {

// Checks a conversation in the form of an OpenAI chat request (`messages`,
// `tools`, `tool_choice`, `chat_template_kwargs`, `add_generation_prompt`), and
// returns it as the variables that chat templates are written for: content is
// one string, a call's arguments are an object, and no field is null. Images go
// to `images`, and leave their marks in the content.
absl::StatusOr<Json> ReadConversation(const Json& body, Attachments& images);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_CONVERSATION_H_
