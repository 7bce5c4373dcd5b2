// Reshapes a conversation so that a chat template shows all of it. What the
// template takes as it is stays as it is.

#ifndef MOTLEY_COORDINATOR_API_HISTORY_H_
#define MOTLEY_COORDINATOR_API_HISTORY_H_

#include "absl/strings/string_view.h"
#include "coordinator/api/json.h"

namespace motley {

// What a template neither refuses nor drops. With none of them, it only has the
// user and the assistant take turns.
struct TemplateHabits {
  bool system = false;       // As the first message.
  bool late_system = false;  // Anywhere else.
  bool other_roles = false;
  bool repeats = false;  // Two messages of one role in a row.
  bool assistant_first = false;
  bool no_user = false;
  bool thoughts = false;  // In `reasoning_content`.
  bool results = false;   // In the role "tool", even without their calls.
  bool tools = false;     // With their calls and results.
  bool several_calls = false;
  bool text_with_calls = false;
};

// `variables` are those of a Conversation, and stay so. Without `habits.tools`,
// tools are explained in the system message, and calls have the JSON form.
void ReshapeHistory(const TemplateHabits& habits, Json& variables);

Json MessageJson(absl::string_view role, absl::string_view content);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_HISTORY_H_
