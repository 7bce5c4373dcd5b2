// Turns values into text, as Python does. The bytes of a string, and the
// escapes that replace them, keep their origin.

#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_PRINT_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_PRINT_H_

#include "coordinator/chat/jinja/text.h"
#include "coordinator/chat/jinja/value.h"

namespace motley::jinja {

// str() and repr().
void AppendString(const Value& value, Text& out);
void AppendRepr(const Value& value, Text& out);
// Always returns a string.
Value ToString(Budget& budget, const Value& value);

// A safe string with HTML's special characters escaped, unless it was safe.
Value EscapeHtml(Budget& budget, const Value& value);

// The arguments of json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  const Text* indent = nullptr;  // Null puts everything on one line.
  const Text* item_separator = nullptr;
  const Text* key_separator = nullptr;
};

void AppendJson(const Value& value, const JsonStyle& style, Text& out);

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_PRINT_H_
