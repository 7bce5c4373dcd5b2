#ifndef MOTLEY_TESTS_GRAMMAR_PIECE_TOKENIZER_H_
#define MOTLEY_TESTS_GRAMMAR_PIECE_TOKENIZER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "model/tokenizer/tokenizer.h"

namespace motley {

// Two control tokens, and then any pieces, which need not be distinct.
class PieceTokenizer final : public Tokenizer {
 public:
  static constexpr int32_t kEnd = 0;
  static constexpr int32_t kControl = 1;

  explicit PieceTokenizer(std::vector<std::string> pieces)
      : pieces_(std::move(pieces)) {
    pieces_.insert(pieces_.begin(), {"<end>", "<control>"});
  }

  // size() if there is none.
  int32_t Find(absl::string_view piece) const {
    return absl::c_find(pieces_, piece) - pieces_.begin();
  }

  // Knows only whole pieces.
  std::vector<int32_t> Encode(const PromptText& text) const override {
    const int32_t token = Find(text.bytes);
    return std::vector<int32_t>(token < size() ? 1 : 0, token);
  }
  absl::string_view Piece(int32_t token) const override {
    return pieces_.at(token);
  }
  int size() const override { return static_cast<int>(pieces_.size()); }
  bool IsControl(int32_t token) const override { return token <= kControl; }
  absl::Span<const int32_t> end_tokens() const override { return {&kEnd, 1}; }
  std::optional<int32_t> bos() const override { return {}; }
  std::optional<int32_t> eos() const override { return kEnd; }
  bool wants_bos() const override { return false; }
  bool wants_eos() const override { return false; }
  std::optional<InfillTokens> infill_tokens() const override { return {}; }

 private:
  std::vector<std::string> pieces_;
};

// Every byte, and pieces of each kind that TokenIndex tells apart.
inline std::vector<std::string> VariedPieces() {
  std::vector<std::string> pieces = {
      "the",      " the",   " The end", "the",      "true",     "nul",
      "ll",       "é",      " été",     "是的",     "😀",       "a1",
      "12",       "0.5",    "e-",       "{\"",      "\":",      "\": \"",
      "\",",      "\"}",    "},",       "[]",       "]}",       "\n  ",
      "    ",     "\\n",    "\\u00",    "\\\"",     "<tag>",    "a<",
      "\xE6\x98", "\xAF\"", "\xC0\x80", "\xED\xA0", "x\xF0\x9F"};
  for (const int length : {5, 23, 24, 25, 70}) pieces.emplace_back(length, 'a');
  for (int byte = 0; byte < 256; ++byte) {
    pieces.emplace_back(1, static_cast<char>(byte));
  }
  return pieces;
}

}  // namespace motley

#endif  // MOTLEY_TESTS_GRAMMAR_PIECE_TOKENIZER_H_
