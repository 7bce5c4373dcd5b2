#include "coordinator/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "coordinator/chat/jinja/string_algorithms.h"
#include "model/gguf/printable.h"
#include "model/tokenizer/utf8.h"

namespace motley::jinja {
namespace {

constexpr size_t kMaxNameBytes = 256;

absl::string_view WithoutLeadingSpace(absl::string_view text) {
  return text.substr(StripSpace(text, Side::kLeft).begin);
}

// If `text` begins with `closer`, with or without a sign, takes it and the
// whitespace that it swallows.
bool TakeCloser(absl::string_view& text, absl::string_view closer,
                bool trims_newline) {
  absl::string_view rest = text;
  const bool strips = absl::ConsumePrefix(&rest, "-");
  const bool keeps =
      !strips && trims_newline && absl::ConsumePrefix(&rest, "+");
  if (!absl::ConsumePrefix(&rest, closer)) return false;
  if (strips) {
    rest = WithoutLeadingSpace(rest);
  } else if (trims_newline && !keeps) {
    absl::ConsumePrefix(&rest, "\n");
  }
  text = rest;
  return true;
}

// The same for the rest of a tag that holds only `word`.
bool TakeWordAndCloser(absl::string_view& text, absl::string_view word,
                       bool trims_newline) {
  absl::string_view rest = WithoutLeadingSpace(text);
  if (!absl::ConsumePrefix(&rest, word)) return false;
  rest = WithoutLeadingSpace(rest);
  if (!TakeCloser(rest, "%}", trims_newline)) return false;
  text = rest;
  return true;
}

// The length of the opener that `text` begins with, sign included.
size_t OpenerBytes(absl::string_view text) {
  return text.size() > 2 && (text[2] == '-' || text[2] == '+') ? 3 : 2;
}

// Takes what follows a backslash, and returns what it stands for.
std::optional<std::string> TakeEscape(absl::string_view& text) {
  constexpr absl::string_view kLetters = "abfnrtv\\'\"";
  constexpr absl::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
  if (text.empty()) return std::nullopt;
  if (absl::ConsumePrefix(&text, "\n")) return "";
  if (const size_t index = kLetters.find(text[0]); index != kNotFound) {
    text.remove_prefix(1);
    return std::string(1, kMeanings[index]);
  }
  const bool is_octal = text[0] >= '0' && text[0] <= '7';
  const size_t width = absl::string_view("xuU").find(text[0]);
  if (!is_octal && width == kNotFound) return "\\";
  if (!is_octal) text.remove_prefix(1);
  const size_t wanted = is_octal ? 3 : size_t{2} << width;
  const absl::string_view digits = text.substr(0, wanted);
  uint32_t code = 0;
  const size_t read =
      std::from_chars(digits.data(), digits.data() + digits.size(), code,
                      is_octal ? 8 : 16)
          .ptr -
      digits.data();
  const bool is_character = code < 0xD800 || (code > 0xDFFF && code < 0x110000);
  if ((!is_octal && read != wanted) || !is_character) return std::nullopt;
  text.remove_prefix(read);
  return ToUtf8(code);
}

class Lexer {
 public:
  // Line breaks in `source` must be "\n" alone.
  explicit Lexer(absl::string_view source) : source_(source), rest_(source) {}

  absl::StatusOr<std::vector<Token>> Run() {
    for (size_t tag = FindOpener(); tag != kNotFound; tag = FindOpener()) {
      const char type = rest_[tag + 1];
      TakeTextAndOpener(tag);
      if (type == '#') {
        RETURN_IF_ERROR(SkipComment());
      } else if (type == '%' && TakeWordAndCloser(rest_, "raw", false)) {
        RETURN_IF_ERROR(TakeRaw());
      } else {
        RETURN_IF_ERROR(TakeTag(/*is_block=*/type == '%'));
      }
    }
    if (!rest_.empty()) Add(Token::Kind::kText, rest_);
    rest_.remove_prefix(rest_.size());
    Add(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  size_t position() const { return source_.size() - rest_.size(); }
  char Peek(size_t ahead) const {
    return ahead < rest_.size() ? rest_[ahead] : '\0';
  }

  int Line() {
    line_ += static_cast<int>(std::count(source_.begin() + counted_,
                                         source_.begin() + position(), '\n'));
    counted_ = position();
    return line_;
  }

  absl::Status Error(absl::string_view cause) {
    return SyntaxError(Line(), cause);
  }

  Token& Add(Token::Kind kind, absl::string_view text) {
    return tokens_.emplace_back(Token{kind, Line(), std::string(text)});
  }

  size_t FindOpener() const {
    size_t at = rest_.find('{');
    while (at != kNotFound && !absl::StrContains("{%#", Peek(at + 1))) {
      at = rest_.find('{', at + 1);
    }
    return at;
  }

  void TakeTextAndOpener(size_t tag) {
    absl::string_view text = rest_.substr(0, tag);
    const char sign = Peek(tag + 2);
    const size_t content_end = StripSpace(text, Side::kRight).end;
    if (sign == '-') {
      text = text.substr(0, content_end);
    } else if (sign != '+' && rest_[tag + 1] != '{') {
      // A block or a comment takes its indentation with it.
      const size_t line_begin = text.rfind('\n') + 1;
      const bool starts_line =
          line_begin > 0 || position() == 0 || source_[position() - 1] == '\n';
      if (starts_line && content_end <= line_begin) {
        text = text.substr(0, line_begin);
      }
    }
    if (!text.empty()) Add(Token::Kind::kText, text);
    rest_.remove_prefix(tag + OpenerBytes(rest_.substr(tag)));
  }

  absl::Status SkipComment() {
    for (absl::string_view rest = rest_; !rest.empty(); rest.remove_prefix(1)) {
      if (TakeCloser(rest, "#}", true)) {
        rest_ = rest;
        return absl::OkStatus();
      }
    }
    return Error("a comment is never closed");
  }

  absl::Status TakeRaw() {
    for (size_t tag = rest_.find("{%"); tag != kNotFound;
         tag = rest_.find("{%", tag + 2)) {
      absl::string_view rest = rest_.substr(tag);
      rest.remove_prefix(OpenerBytes(rest));
      if (TakeWordAndCloser(rest, "endraw", true)) {
        TakeTextAndOpener(tag);
        rest_ = rest;
        return absl::OkStatus();
      }
    }
    return Error("expected 'endraw'");
  }

  absl::Status TakeTag(bool is_block) {
    const absl::string_view closer = is_block ? "%}" : "}}";
    const int first_line =
        Add(Token::Kind::kSymbol, is_block ? "{%" : "{{").line;
    int open_brackets = 0;
    while (true) {
      rest_ = WithoutLeadingSpace(rest_);
      if (rest_.empty()) {
        return SyntaxError(first_line, "a tag is never closed");
      }
      if (open_brackets <= 0 && TakeCloser(rest_, closer, is_block)) break;
      const char first = rest_.front();
      if (absl::StrContains("([{", first)) ++open_brackets;
      if (absl::StrContains(")]}", first)) --open_brackets;
      RETURN_IF_ERROR(TakeToken());
    }
    // On the line of the token before it, not after the whitespace it took.
    tokens_.push_back({Token::Kind::kSymbol, line_, std::string(closer)});
    return absl::OkStatus();
  }

  absl::Status TakeToken() {
    const char first = rest_.front();
    if (first == '\'' || first == '"') return TakeString();
    if (absl::ascii_isdigit(first)) return TakeNumber();
    size_t bytes = 0;
    while (bytes < rest_.size()) {
      const Utf8Char c = CharAt(rest_, bytes);
      if (!IsLetter(c.code) && !IsDigit(c.code) && c.code != '_') break;
      bytes += c.bytes;
    }
    if (bytes > kMaxNameBytes) return Error("a name is too long");
    const bool is_name = bytes > 0;
    if (!is_name) {
      for (const absl::string_view pair :
           {"//", "**", "==", "!=", "<=", ">="}) {
        if (absl::StartsWith(rest_, pair)) bytes = 2;
      }
    }
    if (bytes == 0 && absl::StrContains("+-*/%~<>=.,:|()[]{}", first))
      bytes = 1;
    if (bytes == 0) {
      return Error(absl::StrCat("unexpected character '",
                                Printable(rest_.substr(0, 1)), "'"));
    }
    Add(is_name ? Token::Kind::kName : Token::Kind::kSymbol,
        rest_.substr(0, bytes));
    rest_.remove_prefix(bytes);
    return absl::OkStatus();
  }

  absl::Status TakeString() {
    const absl::string_view quote = rest_.substr(0, 1);
    Token& token = Add(Token::Kind::kString, "");
    rest_.remove_prefix(1);
    while (!absl::ConsumePrefix(&rest_, quote)) {
      if (rest_.empty()) {
        return SyntaxError(token.line, "a string is never closed");
      }
      if (absl::ConsumePrefix(&rest_, "\\")) {
        const std::optional<std::string> meaning = TakeEscape(rest_);
        if (!meaning) return Error("a string has a malformed escape");
        token.text += *meaning;
      } else {
        token.text += rest_.front();
        rest_.remove_prefix(1);
      }
    }
    return absl::OkStatus();
  }

  absl::Status TakeNumber() {
    const size_t prefix =
        absl::string_view("box").find(absl::ascii_tolower(Peek(1)));
    const bool has_prefix = Peek(0) == '0' && prefix != kNotFound;
    const auto is_digit =
        has_prefix ? absl::ascii_isxdigit : absl::ascii_isdigit;
    const size_t begin = has_prefix ? 2 : 0;
    const auto skip_digits = [&](size_t at) {
      while (is_digit(Peek(at)) ||
             (Peek(at) == '_' && is_digit(Peek(at + 1)))) {
        ++at;
      }
      return at;
    };
    const size_t whole_end = skip_digits(begin);
    size_t end = whole_end;
    // In `a.0.1` the digits are two indices.
    if (!has_prefix && source_[position() - 1] != '.') {
      if (Peek(end) == '.' && is_digit(Peek(end + 1)))
        end = skip_digits(end + 1);
      const size_t power =
          end + (absl::StrContains("+-", Peek(end + 1)) ? 2 : 1);
      if (absl::ascii_tolower(Peek(end)) == 'e' && is_digit(Peek(power))) {
        end = skip_digits(power);
      }
    }
    std::string digits(rest_.substr(begin, end - begin));
    std::erase(digits, '_');
    Token& token = Add(
        end > whole_end ? Token::Kind::kFloat : Token::Kind::kInteger, digits);
    rest_.remove_prefix(end);
    if (token.kind == Token::Kind::kFloat) {
      if (absl::SimpleAtod(digits, &token.number)) return absl::OkStatus();
    } else {
      constexpr int kBases[] = {2, 8, 16};
      const char* const last = digits.data() + digits.size();
      const auto read = std::from_chars(digits.data(), last, token.integer,
                                        has_prefix ? kBases[prefix] : 10);
      if (read.ec == std::errc() && read.ptr == last) return absl::OkStatus();
    }
    return Error("a number is malformed or too large");
  }

  absl::string_view source_;
  absl::string_view rest_;
  size_t counted_ = 0;  // How much of the source `line_` accounts for.
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

absl::StatusOr<std::vector<Token>> Lex(absl::string_view source) {
  const std::string normal =
      absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  return Lexer(absl::StripSuffix(normal, "\n")).Run();
}

absl::Status SyntaxError(int line, absl::string_view cause) {
  return absl::InvalidArgumentError(absl::StrCat("line ", line, ": ", cause));
}

}  // namespace motley::jinja
