// Python's two ways to format a string, with the common specifiers: fill,
// alignment, width, precision, and the types s, r, d and f.

#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_FORMAT_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_FORMAT_H_

#include "coordinator/chat/jinja/builtins.h"
#include "coordinator/chat/jinja/value.h"

namespace motley::jinja {

// `format % arguments`.
Value FormatWithPercent(const Text& format, const Value& arguments);

// `call.subject.format(...)`.
Value FormatWithBraces(const Call& call);

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_FORMAT_H_
