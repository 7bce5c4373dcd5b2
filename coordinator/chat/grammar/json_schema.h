// Writes GBNF for JSON Schemas. docs/grammars.md says which keywords bind.

#ifndef MOTLEY_COORDINATOR_CHAT_GRAMMAR_JSON_SCHEMA_H_
#define MOTLEY_COORDINATOR_CHAT_GRAMMAR_JSON_SCHEMA_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace motley {

// The schema of JSON mode.
inline constexpr absl::string_view kAnyObjectSchema = R"({"type":"object"})";

// Lines of GBNF in which the rule `name` matches JSON that is valid under
// `schema`, with no whitespace around it. The other rules' names begin with
// `name` and "--", so the lines can be part of a larger grammar.
//
// `pointer`, such as "/properties/city", picks a part of `schema`, whose $refs
// still see the whole.
//
// What cannot be enforced is ignored. Fails with InvalidArgument if `schema` is
// not JSON, is not a schema, plainly allows no value, or is beyond the limits.
absl::StatusOr<std::string> SchemaToGbnf(absl::string_view schema,
                                         absl::string_view name = "root",
                                         absl::string_view pointer = "");

// A quoted GBNF literal that matches `text`.
std::string GbnfLiteral(absl::string_view text);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_CHAT_GRAMMAR_JSON_SCHEMA_H_
