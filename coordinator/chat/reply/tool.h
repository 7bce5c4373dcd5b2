// What a tool's JSON Schema says about the types of its arguments.

#ifndef MOTLEY_COORDINATOR_CHAT_REPLY_TOOL_H_
#define MOTLEY_COORDINATOR_CHAT_REPLY_TOOL_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "coordinator/chat/reply/loose_json.h"

namespace motley {

// The values that a schema allows, roughly.
struct ValueRange {
  // What a model that wrote `text` without quotes meant. Text that is of none
  // of the types stays a string, for the caller to complain about.
  LooseJson Interpret(absl::string_view text) const;
  // Changes 3 to "3", or back, if only the other is allowed.
  LooseJson Conform(LooseJson value) const;

  int types = LooseJson::kAnyType;
  std::vector<std::string> strings;  // If any, no other string is allowed.
};

struct Tool {
  struct Parameter {
    std::string name;
    std::string pointer;  // To its part of the schema, if it has just one.
    ValueRange range;
    bool required = false;
  };

  // Never fails: what it does not understand allows anything. It follows $ref,
  // allOf, anyOf and oneOf, for the arguments as a whole and for each.
  static Tool FromSchema(std::string name, absl::string_view schema);

  const ValueRange& RangeOf(absl::string_view parameter) const;

  std::string name;
  std::string schema;  // Of an object.
  std::vector<Parameter> parameters;
  bool invites_others = false;  // By `additionalProperties`.
  ValueRange others;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_CHAT_REPLY_TOOL_H_
