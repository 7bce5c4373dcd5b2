#ifndef MOTLEY_COORDINATOR_CHAT_REPLY_CALL_GRAMMAR_H_
#define MOTLEY_COORDINATOR_CHAT_REPLY_CALL_GRAMMAR_H_

#include <string>

#include "coordinator/chat/reply/reply_rules.h"

namespace motley {

// Lines of GBNF in which the rule `calls` matches the calls that `rules` allow,
// in the model's form. Every rule's name begins with "call". With `typed`, the
// arguments follow their schemas wherever those can be enforced.
std::string CallGrammar(const ReplyRules& rules, bool typed);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_CHAT_REPLY_CALL_GRAMMAR_H_
