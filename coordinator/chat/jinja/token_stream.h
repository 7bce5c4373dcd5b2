#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_TOKEN_STREAM_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_TOKEN_STREAM_H_

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "coordinator/chat/jinja/lexer.h"
#include "model/gguf/printable.h"

namespace motley::jinja {

// The parsers' place in a template. After the first failure it stays at the
// end, so they unwind without checking each step.
class TokenStream {
 public:
  // Counts one level of a parser's recursion, and fails beyond the limit.
  class Nesting {
   public:
    static constexpr int kMaxLevels = 100;

    explicit Nesting(TokenStream& stream) : stream_(stream) {
      if (++stream.nesting_ > kMaxLevels) {
        stream.Fail(
            absl::StrCat("more than ", kMaxLevels, " levels of nesting"));
      }
    }
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --stream_.nesting_; }

   private:
    TokenStream& stream_;
  };

  // The last of `tokens` must be kEnd.
  explicit TokenStream(std::vector<Token> tokens)
      : tokens_(std::move(tokens)) {}

  const absl::Status& status() const { return status_; }
  bool at_end() const { return Peek().kind == Token::Kind::kEnd; }

  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
  }
  const Token& Take() {
    const Token& token = Peek();
    ++next_;
    return token;
  }

  // `word` is a name or a symbol.
  bool Sees(absl::string_view word, size_t ahead = 0) const {
    const Token& token = Peek(ahead);
    return token.text == word && (token.kind == Token::Kind::kName ||
                                  token.kind == Token::Kind::kSymbol);
  }
  bool Accept(absl::string_view word) {
    const bool seen = Sees(word);
    if (seen) ++next_;
    return seen;
  }
  void Expect(absl::string_view word) {
    if (!Accept(word)) FailExpecting(absl::StrCat("'", word, "'"));
  }
  const std::string& ExpectName() {
    if (Peek().kind != Token::Kind::kName) FailExpecting("a name");
    return Take().text;
  }

  void Fail(absl::string_view cause) {
    status_.Update(SyntaxError(Peek().line, cause));
    next_ = tokens_.size();
  }
  void FailExpecting(absl::string_view wanted) {
    const std::string seen =
        at_end() ? "the end" : absl::StrCat("'", Printable(Peek().text), "'");
    Fail(absl::StrCat("expected ", wanted, ", not ", seen));
  }

 private:
  std::vector<Token> tokens_;
  size_t next_ = 0;
  int nesting_ = 0;
  absl::Status status_;
};

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_TOKEN_STREAM_H_
