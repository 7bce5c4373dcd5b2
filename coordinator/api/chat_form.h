#ifndef MOTLEY_COORDINATOR_API_CHAT_FORM_H_
#define MOTLEY_COORDINATOR_API_CHAT_FORM_H_

#include "absl/status/statusor.h"
#include "coordinator/api/conversation.h"
#include "coordinator/api/history.h"
#include "coordinator/chat/chat_template.h"
#include "coordinator/chat/reply/reply_rules.h"
#include "model/tokenizer/prompt_text.h"

namespace motley {

// What a chat template takes, and how its model answers. That is found by
// rendering a few small conversations, so no template is known by name. Any
// thread may call.
class ChatForm {
 public:
  // `chat_template` must outlive this object.
  explicit ChatForm(const ChatTemplate& chat_template);

  bool knows_tools() const { return with_tools_.habits.tools; }
  bool thinks() const { return thinks_; }

  // Reshapes and renders `conversation`, and completes its rules. If the last
  // message is the assistant's and calls no tool, its turn is left open: the
  // prompt ends with its text, or else its thought, unchanged and literal.
  absl::StatusOr<PromptText> LayOut(Conversation& conversation) const;

 private:
  struct Manner {
    TemplateHabits habits;
    CallForm calls = CallForm::kJson;
  };

  Manner Probe(bool offer_tools) const;
  absl::StatusOr<PromptText> Render(const Manner& manner, Json variables,
                                    ReplyRules& rules) const;

  const ChatTemplate& template_;
  const bool thinks_;
  // Some templates are stricter when they have tools to introduce.
  const Manner without_tools_;
  const Manner with_tools_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_CHAT_FORM_H_
