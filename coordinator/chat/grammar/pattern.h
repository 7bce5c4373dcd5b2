// GBNF for what stands between the quotes of a JSON string.

#ifndef MOTLEY_COORDINATOR_CHAT_GRAMMAR_PATTERN_H_
#define MOTLEY_COORDINATOR_CHAT_GRAMMAR_PATTERN_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "coordinator/chat/grammar/characters.h"
#include "coordinator/chat/grammar/network.h"

namespace motley::grammar {

// Any one character, in any spelling.
inline constexpr absl::string_view kAnyJsonChar =
    R"([^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" ()"
    R"([0-9a-cefA-CEF] [0-9a-fA-F]{3} | [dD] [0-7] [0-9a-fA-F]{2} | )"
    R"([dD] [89abAB] [0-9a-fA-F]{2} "\\u" [dD] [c-fC-F] [0-9a-fA-F]{2})))";

// Those of the set that JSON writes as they are.
CharSet Unescaped(const CharSet& set);

struct Counts {
  bool IsEmpty() const { return most != kUnbounded && least > most; }
  void Narrow(Counts other);

  int least = 0;
  int most = kUnbounded;
};

// An expression for the strings in which the ECMAScript `pattern` is found, or
// nothing if it is invalid or needs more than a grammar. `any_char` names a
// rule for kAnyJsonChar. `length` binds only a pattern like ^[a-z]+$.
std::optional<std::string> PatternToGbnf(absl::string_view pattern,
                                         absl::string_view any_char,
                                         Counts length);

// The pattern for a JSON Schema format, such as "date". Empty if there is none.
std::string PatternOfFormat(absl::string_view format);

}  // namespace motley::grammar

#endif  // MOTLEY_COORDINATOR_CHAT_GRAMMAR_PATTERN_H_
