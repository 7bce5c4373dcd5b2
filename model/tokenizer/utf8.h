// Reads UTF-8 that may be invalid, without losing any of it.

#ifndef MOTLEY_MODEL_TOKENIZER_UTF8_H_
#define MOTLEY_MODEL_TOKENIZER_UTF8_H_

#include <cstddef>
#include <string>

#include "absl/strings/string_view.h"

namespace motley {

// A byte that belongs to no valid sequence is a character of its own, with the
// code of U+FFFD.
struct Utf8Char {
  char32_t code = 0;
  size_t bytes = 0;
};

Utf8Char MultibyteCharAt(absl::string_view text, size_t at);

// The character that starts at `at`, which must be inside `text`.
inline Utf8Char CharAt(absl::string_view text, size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  return lead < 0x80 ? Utf8Char{lead, 1} : MultibyteCharAt(text, at);
}

// The character that ends at `end`, which must be above 0.
Utf8Char CharBefore(absl::string_view text, size_t end);

size_t CountChars(absl::string_view text);

std::string ToUtf8(char32_t code);

// Unicode's White_Space property.
bool IsWhitespace(char32_t code);

}  // namespace motley

#endif  // MOTLEY_MODEL_TOKENIZER_UTF8_H_
