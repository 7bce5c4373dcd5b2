#ifndef MOTLEY_MODEL_TOKENIZER_TOKEN_TYPE_H_
#define MOTLEY_MODEL_TOKENIZER_TOKEN_TYPE_H_

#include <cstdint>

#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"

namespace motley {

// The values are GGUF's ids, and SentencePiece's too.
enum class TokenType : uint8_t {
  kNormal = 1,
  kUnknown,
  kControl,
  kUserDefined,  // Ordinary text that is always one token, such as <think>.
  kUnused,
  kByte,  // <0x0A>
};

// Whether an added token is a control token whatever its file says: <|name|>,
// or the same with full-width bars. Qwen and DeepSeek leave some of these
// unmarked, which would let a message begin another's turn.
inline bool IsSpelledAsControl(absl::string_view text) {
  if (absl::ConsumePrefix(&text, "<|")) return absl::EndsWith(text, "|>");
  return absl::ConsumePrefix(&text, "<\uFF5C") &&
         absl::EndsWith(text, "\uFF5C>");
}

}  // namespace motley

#endif  // MOTLEY_MODEL_TOKENIZER_TOKEN_TYPE_H_
