#include "coordinator/chat/grammar/gbnf.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "model/tokenizer/utf8.h"

namespace motley::grammar {
namespace {

using Piece = NetworkBuilder::Piece;

void SkipSpace(absl::string_view& text) {
  text = absl::StripLeadingAsciiWhitespace(text);
  while (absl::StartsWith(text, "#")) {
    text.remove_prefix(std::min(text.find_first_of("\r\n"), text.size()));
    text = absl::StripLeadingAsciiWhitespace(text);
  }
}

absl::string_view ConsumeName(absl::string_view& text) {
  const auto* end = std::ranges::find_if_not(text, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_';
  });
  const absl::string_view name = text.substr(0, end - text.begin());
  text.remove_prefix(name.size());
  SkipSpace(text);
  return name;
}

// A rule lasts until the next one begins, so it may take several lines.
bool EndsSequence(absl::string_view text) {
  if (text.empty() || text[0] == '|' || text[0] == ')') return true;
  ConsumeName(text);
  return absl::StartsWith(text, "::=");
}

// What follows a backslash.
std::optional<char32_t> ConsumeEscape(absl::string_view& text) {
  const char32_t code = ConsumeChar(text).value_or(0);
  switch (code) {
    case 'x':
      return ConsumeHex(text, 2);
    case 'u':
      return ConsumeHex(text, 4);
    case 'U':
      return ConsumeHex(text, 8);
    case 't':
      return '\t';
    case 'r':
      return '\r';
    case 'n':
      return '\n';
    default:
      if (code < 0x80 && absl::ascii_ispunct(code)) return code;
      return std::nullopt;
  }
}

// Each function begins at its first character and skips the space after it.
class Parser {
 public:
  Parser(absl::string_view gbnf, const Tokenizer& tokenizer)
      : gbnf_(gbnf), tokenizer_(tokenizer), rest_(gbnf) {}

  absl::StatusOr<Network> Parse() && {
    for (SkipSpace(rest_); !rest_.empty();) RETURN_IF_ERROR(Definition());
    for (const auto& [name, rule] : rules_) {
      if (rule.defined) continue;
      return ErrorAt(
          rule.mention,
          absl::StrCat("the rule `", name.substr(0, 80), "` is not defined"));
    }
    const auto root = rules_.find("root");
    if (root == rules_.end()) {
      return absl::InvalidArgumentError(
          "The grammar has no rule `root`. Begin it with `root ::=`.");
    }
    Network network = std::move(builder_).Finish(root->second.node);
    if (network.root != kNever) return network;
    return absl::InvalidArgumentError(
        "No text matches the grammar or schema. Look for demands that "
        "contradict each other, or a recursion that cannot end.");
  }

 private:
  struct Rule {
    int32_t node = kNever;
    const char* mention = nullptr;  // The first.
    bool defined = false;
  };

  absl::Status ErrorAt(const char* place, absl::string_view what) const {
    const absl::string_view before = gbnf_.substr(0, place - gbnf_.data());
    return absl::InvalidArgumentError(absl::StrCat(
        "The grammar is wrong at line ", std::ranges::count(before, '\n') + 1,
        ", column ", CountChars(before.substr(before.rfind('\n') + 1)) + 1,
        ": ", what, "."));
  }
  absl::Status Error(absl::string_view what) const {
    return ErrorAt(rest_.data(), what);
  }

  bool Take(absl::string_view mark) {
    if (!absl::ConsumePrefix(&rest_, mark)) return false;
    SkipSpace(rest_);
    return true;
  }

  Rule& RuleNamed(absl::string_view name) {
    Rule& rule = rules_[name];
    if (rule.node == kNever) rule = {builder_.DeclareRule(), name.data()};
    return rule;
  }

  // A later definition replaces an earlier one.
  absl::Status Definition() {
    const absl::string_view name = ConsumeName(rest_);
    if (name.empty()) return Error("expected the name of a rule");
    if (!Take("::=")) return Error("expected `::=`");
    ASSIGN_OR_RETURN(const Piece body, Choices(0));
    Rule& rule = RuleNamed(name);
    rule.defined = true;
    builder_.DefineRule(rule.node, body);
    return absl::OkStatus();
  }

  absl::Status CheckSize() const {
    if (builder_.size() <= kMaxNodes) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(
        "The grammar or schema is too large: it has over ", kMaxNodes,
        " bytes of text, choices and calls. Shorten it."));
  }

  absl::StatusOr<Piece> Choices(int depth) {
    if (depth > kMaxGbnfNesting) {
      return Error(absl::StrCat("groups nest deeper than ", kMaxGbnfNesting));
    }
    std::vector<Piece> choices;
    do {
      Piece sequence = builder_.Empty();
      while (!EndsSequence(rest_)) {
        ASSIGN_OR_RETURN(const Piece element, Element(depth));
        ASSIGN_OR_RETURN(const Piece repeated, Repetitions(element));
        sequence = builder_.Then(sequence, repeated);
      }
      RETURN_IF_ERROR(CheckSize());
      choices.push_back(sequence);
    } while (Take("|"));
    return builder_.Either(choices);
  }

  absl::StatusOr<Piece> Element(int depth) {
    const char* start = rest_.data();
    if (*start == '"') return Literal();
    if (*start == '[') return Class();
    if (*start == '<' || *start == '!') return Token();
    if (Take(".")) return builder_.OneOf({{0, kLastChar}});
    if (Take("(")) {
      ASSIGN_OR_RETURN(const Piece group, Choices(depth + 1));
      if (!Take(")")) return ErrorAt(start, "this `(` is not closed");
      return group;
    }
    const absl::string_view name = ConsumeName(rest_);
    if (!name.empty()) return builder_.Call(RuleNamed(name).node);
    return Error("expected a \"literal\", a [class], a rule's name or a group");
  }

  absl::StatusOr<Piece> Repetitions(Piece piece) {
    while (true) {
      RETURN_IF_ERROR(CheckSize());
      if (Take("*")) {
        piece = builder_.Repeat(piece, 0, kUnbounded);
      } else if (Take("+")) {
        piece = builder_.Repeat(piece, 1, kUnbounded);
      } else if (Take("?")) {
        piece = builder_.Repeat(piece, 0, 1);
      } else if (Take("{")) {
        ASSIGN_OR_RETURN(piece, Counted(piece));
      } else {
        return piece;
      }
    }
  }

  absl::StatusOr<Piece> Counted(Piece piece) {
    const char* start = rest_.data();
    const std::optional<int> least = ConsumeCount(rest_);
    SkipSpace(rest_);
    const std::optional<int> most = Take(",") ? ConsumeCount(rest_) : least;
    SkipSpace(rest_);
    if ((!least && !most) || !Take("}")) {
      return ErrorAt(start, "expected a count such as {3}, {3,} or {3,5}");
    }
    if (most && least > most) return ErrorAt(start, "the counts are reversed");
    return builder_.Repeat(piece, least.value_or(0), most.value_or(kUnbounded));
  }

  // In the literal or class that begins at `opening`.
  absl::StatusOr<char32_t> Char(const char* opening) {
    if (rest_.empty()) {
      return ErrorAt(opening,
                     absl::StrCat("this `", absl::string_view(opening, 1),
                                  "` is not closed"));
    }
    const char* start = rest_.data();
    const bool escaped = absl::ConsumePrefix(&rest_, "\\");
    if (const auto code = escaped ? ConsumeEscape(rest_) : ConsumeChar(rest_)) {
      return *code;
    }
    return ErrorAt(start, escaped
                              ? R"(expected an escape such as \n, \", \x7F, )"
                                R"(\u00E9 or \U0001F600)"
                              : "this is not UTF-8");
  }

  absl::StatusOr<Piece> Literal() {
    const char* start = rest_.data();
    rest_.remove_prefix(1);
    std::string text;
    while (!Take("\"")) {
      ASSIGN_OR_RETURN(const char32_t code, Char(start));
      if (code >= 0xD800 && code <= 0xDFFF) {
        return ErrorAt(start, R"(this has a surrogate. Use \U and 8 digits)");
      }
      text += ToUtf8(code);
    }
    return builder_.Text(text);
  }

  absl::StatusOr<Piece> Class() {
    const char* start = rest_.data();
    rest_.remove_prefix(1);
    const bool negated = absl::ConsumePrefix(&rest_, "^");
    CharSet set;
    while (!Take("]")) {
      ASSIGN_OR_RETURN(const char32_t low, Char(start));
      char32_t high = low;
      if (!absl::StartsWith(rest_, "-]") && absl::ConsumePrefix(&rest_, "-")) {
        ASSIGN_OR_RETURN(high, Char(start));
      }
      // As in llama.cpp, a reversed range such as that of [+-*] is empty.
      if (low <= high) set.push_back({low, high});
    }
    return builder_.OneOf(negated ? Complement(set) : set);
  }

  absl::StatusOr<Piece> Token() {
    const char* start = rest_.data();
    const bool negated = absl::ConsumePrefix(&rest_, "!");
    const size_t end = rest_.find('>');
    if (end == absl::string_view::npos || rest_[0] != '<') {
      return ErrorAt(start, "expected a token such as <[42]> or <think>");
    }
    absl::string_view spelling = rest_.substr(0, end + 1);
    Take(spelling);
    if (absl::ConsumePrefix(&spelling, "<[")) {
      const int token = ConsumeCount(spelling).value_or(kLargestCount);
      if (spelling == "]>" && token < tokenizer_.size()) {
        return builder_.Token(token, negated);
      }
      return ErrorAt(start, absl::StrCat("expected a token's id, from 0 to ",
                                         tokenizer_.size() - 1));
    }
    const std::vector<int32_t> tokens =
        tokenizer_.Encode(PromptText::Markup(std::string(spelling)));
    if (tokens.size() == 1) return builder_.Token(tokens.front(), negated);
    return ErrorAt(start, "this is not one of the model's tokens. Quote it");
  }

  const absl::string_view gbnf_;
  const Tokenizer& tokenizer_;
  absl::string_view rest_;
  NetworkBuilder builder_;
  std::map<absl::string_view, Rule> rules_;
};

}  // namespace

absl::StatusOr<Network> ParseGbnf(absl::string_view gbnf,
                                  const Tokenizer& tokenizer) {
  if (std::ssize(gbnf) > kMaxGbnfBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("The grammar has ", gbnf.size(), " bytes. Shorten it to ",
                     kMaxGbnfBytes, "."));
  }
  return Parser(absl::StripPrefix(gbnf, "\xEF\xBB\xBF"), tokenizer).Parse();
}

}  // namespace motley::grammar
