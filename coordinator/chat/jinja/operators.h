// Python's arithmetic and comparisons. Integers have 64 bits, and overflow is
// an error.

#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_OPERATORS_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_OPERATORS_H_

#include <compare>

#include "coordinator/chat/jinja/syntax.h"
#include "coordinator/chat/jinja/value.h"

namespace motley::jinja {

Value Apply(Budget& budget, Operator op, const Value& a, const Value& b);

// Fails for kinds that have no order between them.
std::partial_ordering Order(Budget& budget, const Value& a, const Value& b);

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_OPERATORS_H_
