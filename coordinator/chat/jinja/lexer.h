#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_LEXER_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_LEXER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace motley::jinja {

struct Token {
  enum class Kind : uint8_t {
    kText,  // What lies outside tags.
    kName,
    kSymbol,  // An operator, a bracket, or one of {{ }} {% %}.
    kString,
    kInteger,
    kFloat,
    kEnd,
  };

  Kind kind = Kind::kEnd;
  int line = 1;
  std::string text;  // Of a string, with its escapes resolved.
  int64_t integer = 0;
  double number = 0;
};

// Drops comments, and treats whitespace as Jinja does with trim_blocks and
// lstrip_blocks. The last token is kEnd. Errors begin with the line.
absl::StatusOr<std::vector<Token>> Lex(absl::string_view source);

// "line 3: CAUSE".
absl::Status SyntaxError(int line, absl::string_view cause);

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_LEXER_H_
