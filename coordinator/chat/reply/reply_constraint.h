#ifndef MOTLEY_COORDINATOR_CHAT_REPLY_REPLY_CONSTRAINT_H_
#define MOTLEY_COORDINATOR_CHAT_REPLY_REPLY_CONSTRAINT_H_

#include <memory>

#include "absl/base/call_once.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "coordinator/chat/grammar/grammar.h"
#include "coordinator/chat/reply/reply_rules.h"
#include "coordinator/scheduler/token_constraint.h"
#include "model/tokenizer/tokenizer.h"

namespace motley {

struct TagTokens;

// Makes the constraints of one model's answers. Any thread may call.
class ConstraintMaker {
 public:
  // `tokenizer` must outlive the calls of this object and of its constraints,
  // and this object the constraints.
  explicit ConstraintMaker(const Tokenizer& tokenizer);
  ~ConstraintMaker();

  // A thought is free, but is closed when its budget is spent. What follows is
  // a call if one is required, and otherwise matches `gbnf` or `json_schema`,
  // whichever is not empty. A schema also lets the model call.
  //
  // Null if nothing binds. InvalidArgument if `gbnf` or `json_schema` is wrong,
  // but never because of a tool.
  absl::StatusOr<std::shared_ptr<TokenConstraint>> Make(
      const ReplyRules& rules, absl::string_view gbnf,
      absl::string_view json_schema);

 private:
  absl::StatusOr<GrammarMatcher> CompileAnswer(const ReplyRules& rules,
                                               absl::string_view gbnf,
                                               absl::string_view json_schema);
  const TagTokens& tags();

  const Tokenizer& tokenizer_;
  const GrammarCompiler compiler_;
  absl::once_flag indexed_;
  std::unique_ptr<const TagTokens> tags_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_CHAT_REPLY_REPLY_CONSTRAINT_H_
