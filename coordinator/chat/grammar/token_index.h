#ifndef MOTLEY_COORDINATOR_CHAT_GRAMMAR_TOKEN_INDEX_H_
#define MOTLEY_COORDINATOR_CHAT_GRAMMAR_TOKEN_INDEX_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "coordinator/chat/grammar/automaton.h"
#include "coordinator/chat/grammar/characters.h"
#include "coordinator/scheduler/token_constraint.h"
#include "model/tokenizer/tokenizer.h"

namespace motley::grammar {

inline void Allow(TokenMask& mask, int32_t token) {
  mask[token / 32] |= 1U << token % 32;
}

// `other` must be no longer than `mask`.
void AllowAll(TokenMask& mask, const TokenMask& other);

// Finds the tokens whose text a state can take. Any thread may call.
//
// Where few tokens fit, a trie cuts the others off early. Where most do, as in
// a string, it would be walked whole. So the tokens are divided by alphabet:
// a state that takes every text of an alphabet up to some length takes those
// tokens unseen, and only the few with quotes, line ends and such are walked.
class TokenIndex {
 public:
  explicit TokenIndex(const Tokenizer& tokenizer);

  // All but the control tokens, the end tokens and those with no text.
  const TokenMask& text_tokens() const { return text_tokens_; }

  // Of any token.
  int longest_bytes() const { return longest_bytes_; }

  // The text tokens that do not lead from `state` to kDead.
  TokenMask Fitting(Automaton& automaton, State state) const;

 private:
  // A trie's nodes stand in the order of a walk that goes deep first.
  struct TrieNode {
    int32_t end;    // Of the nodes under it.
    int32_t token;  // Or -1.
    uint16_t depth;
    uint8_t byte;
  };

  struct Part {
    std::vector<Utf8Form> alphabet;  // The last part has none.
    // Its tokens of up to 1, 2 and more characters.
    std::vector<TokenMask> by_length;
    std::vector<TrieNode> trie;
  };

  using Entry = std::pair<absl::string_view, int32_t>;

  std::vector<TrieNode> TrieOf(std::vector<Entry> entries);
  void Walk(const Part& part, Automaton& automaton, State state,
            TokenMask& mask) const;

  TokenMask text_tokens_;
  std::vector<Part> parts_;
  // A token in a trie, and another with the same text.
  std::vector<std::pair<int32_t, int32_t>> twins_;
  int longest_bytes_ = 0;
};

}  // namespace motley::grammar

#endif  // MOTLEY_COORDINATOR_CHAT_GRAMMAR_TOKEN_INDEX_H_
