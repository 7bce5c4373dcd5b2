#ifndef MOTLEY_MODEL_TOKENIZER_CONTROL_SPELLING_H_
#define MOTLEY_MODEL_TOKENIZER_CONTROL_SPELLING_H_

#include "absl/strings/match.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"

namespace motley {

// Whether an added token is a control token whatever its file says: <|name|>,
// or the same with full-width bars. Qwen and DeepSeek leave some of these
// unmarked, which would let a message begin another's turn.
inline bool IsSpelledAsControl(absl::string_view text) {
  if (absl::ConsumePrefix(&text, "<|")) return absl::EndsWith(text, "|>");
  return absl::ConsumePrefix(&text, "<\uFF5C") &&
         absl::EndsWith(text, "\uFF5C>");
}

}  // namespace motley

#endif  // MOTLEY_MODEL_TOKENIZER_CONTROL_SPELLING_H_
