// Cuts text into the words inside which byte-level BPE merges.
//
// Models publish these patterns as regular expressions. They are scanned by
// hand here, which reads each character a few times at most and takes any
// bytes, valid UTF-8 or not.

#ifndef MOTLEY_MODEL_TOKENIZER_WORD_PATTERN_H_
#define MOTLEY_MODEL_TOKENIZER_WORD_PATTERN_H_

#include <cstddef>
#include <cstdint>

#include "absl/strings/string_view.h"

namespace motley {

enum class WordPattern : uint8_t {
  // 's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
  kGpt2,
  // Each digit by itself, and kGpt2 on what lies between digits.
  kSmolLm,
  // (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}
  // | ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+
  kLlama3,
  // kLlama3 with one digit to a word.
  kQwen2,
  // kQwen2 with combining marks counted as letters.
  kQwen35,
};

// The length of the first word of `text`, which must not be empty.
size_t FirstWordBytes(WordPattern pattern, absl::string_view text);

}  // namespace motley

#endif  // MOTLEY_MODEL_TOKENIZER_WORD_PATTERN_H_
