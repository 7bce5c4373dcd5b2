#ifndef MOTLEY_COORDINATOR_API_CONVERSATION_H_
#define MOTLEY_COORDINATOR_API_CONVERSATION_H_

#include <string>

#include "absl/status/statusor.h"
#include "coordinator/api/attachments.h"
#include "coordinator/api/json.h"
#include "coordinator/api/request.h"
#include "coordinator/chat/reply/reply_rules.h"

namespace motley {

struct Conversation {
  // In the form that chat templates are written for, with `messages` not empty.
  // A message has a `role`, one string of `content`, and no null field. Its
  // `reasoning_content`, if any, is a string. Its `tool_calls`, if any, are at
  // least one, each a `function` with a `name` and an object of `arguments`.
  Json variables;
  // As far as the request decides them. ChatForm::LayOut() does the rest.
  ReplyRules rules;
};

// Checks a conversation in the form of an OpenAI chat request, and completes it
// from `defaults`. docs/tools.md lists the fields. Images go to `images`, and
// leave their marks in the content.
absl::StatusOr<Conversation> ReadConversation(const Json& body,
                                              const RequestDefaults& defaults,
                                              Attachments& images);

// Sets `schema` if the body's `response_format` asks for JSON.
absl::Status ReadResponseFormat(const Json& body, std::string& schema);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_CONVERSATION_H_
