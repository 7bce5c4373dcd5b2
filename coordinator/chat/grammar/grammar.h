// Holds an answer to a GBNF grammar, token by token. docs/grammars.md has the
// syntax and the limits.

#ifndef MOTLEY_COORDINATOR_CHAT_GRAMMAR_GRAMMAR_H_
#define MOTLEY_COORDINATOR_CHAT_GRAMMAR_GRAMMAR_H_

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "coordinator/scheduler/token_constraint.h"
#include "model/tokenizer/tokenizer.h"

namespace motley {
namespace grammar {
class Edition;
}  // namespace grammar

// A place in a grammar. A copy is cheap and goes its own way. One thread at a
// time may call each copy.
class GrammarMatcher {
 public:
  // The tokens after which the text can still be completed, as valid UTF-8,
  // and the end tokens if it is complete. Never null.
  std::shared_ptr<const TokenMask> Allowed();

  // Each moves on if that is allowed. Otherwise it returns false and stays.
  // Nothing is allowed after an end token.
  bool Accept(int32_t token);
  bool AcceptText(absl::string_view bytes);

  // InvalidArgument once the grammar has proved too costly to follow. From then
  // on nothing is allowed.
  absl::Status status() const;

 private:
  friend class GrammarCompiler;

  GrammarMatcher(std::shared_ptr<grammar::Edition> edition, int32_t state);

  void Renew();
  bool MoveTo(int32_t state);

  std::shared_ptr<grammar::Edition> edition_;
  int32_t state_;
};

// Compiles grammars for one model, and remembers the latest with their masks.
// It costs nothing until it is used. Any thread may call.
class GrammarCompiler {
 public:
  // `tokenizer` must outlive the calls of this object and of its matchers.
  explicit GrammarCompiler(const Tokenizer& tokenizer);
  ~GrammarCompiler();

  // A matcher at the start of the rule `root`, or InvalidArgument with the line
  // and column. Unavailable while too many large grammars are in use. The first
  // call indexes the vocabulary, so hold no lock.
  //
  // A control token matches only where the grammar names it, as <[id]> or
  // <token>. Those in `spelled_tokens` also match as the text that spells them,
  // as user-defined tokens always do.
  absl::StatusOr<GrammarMatcher> Compile(
      absl::string_view gbnf,
      absl::Span<const int32_t> spelled_tokens = {}) const;

 private:
  struct Cache;

  const Tokenizer& tokenizer_;
  const std::unique_ptr<Cache> cache_;
};

// Binds a whole answer, from its first token.
std::shared_ptr<TokenConstraint> ConstraintOf(GrammarMatcher matcher);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_CHAT_GRAMMAR_GRAMMAR_H_
