#ifndef MOTLEY_MODEL_TOKENIZER_PROMPT_TEXT_H_
#define MOTLEY_MODEL_TOKENIZER_PROMPT_TEXT_H_

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

namespace motley {

struct ByteRange {
  bool operator==(const ByteRange&) const = default;

  size_t begin = 0;
  size_t end = 0;
};

// Text that remembers which of its bytes came from inside a message. Those
// stay text even where they spell a control token.
struct PromptText {
  // Text in which control tokens count as such.
  static PromptText Markup(std::string bytes) { return {std::move(bytes), {}}; }

  // Text in which they do not.
  static PromptText Literal(std::string bytes) {
    PromptText text = Markup(std::move(bytes));
    if (!text.bytes.empty()) text.literal.push_back({0, text.bytes.size()});
    return text;
  }

  std::string bytes;
  std::vector<ByteRange> literal;  // In order, disjoint, and none empty.
};

}  // namespace motley

#endif  // MOTLEY_MODEL_TOKENIZER_PROMPT_TEXT_H_
