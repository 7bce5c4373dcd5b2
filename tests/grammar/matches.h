// Whole matches, for grammars that were compiled for a PieceTokenizer.

#ifndef MOTLEY_TESTS_GRAMMAR_MATCHES_H_
#define MOTLEY_TESTS_GRAMMAR_MATCHES_H_

#include "absl/strings/string_view.h"
#include "coordinator/chat/grammar/grammar.h"
#include "tests/grammar/piece_tokenizer.h"

namespace motley {

inline bool MayEnd(GrammarMatcher matcher) {
  return matcher.Accept(PieceTokenizer::kEnd);
}

inline bool Matches(GrammarMatcher matcher, absl::string_view text) {
  return matcher.AcceptText(text) && matcher.Accept(PieceTokenizer::kEnd);
}

}  // namespace motley

#endif  // MOTLEY_TESTS_GRAMMAR_MATCHES_H_
