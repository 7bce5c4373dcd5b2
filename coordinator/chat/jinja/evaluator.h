#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_EVALUATOR_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_EVALUATOR_H_

#include "absl/status/statusor.h"
#include "coordinator/chat/jinja/syntax.h"
#include "coordinator/chat/jinja/value.h"
#include "model/tokenizer/prompt_text.h"

namespace motley::jinja {

// Runs a parsed template, which several threads may share. It spends from the
// budget that `variables` was made with, and fails with that budget's status.
absl::StatusOr<PromptText> Render(const Block& program, const Dict& variables);

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_EVALUATOR_H_
