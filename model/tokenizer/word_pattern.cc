#include "model/tokenizer/word_pattern.h"

#include <utf8proc.h>

#include <limits>

#include "absl/strings/match.h"
#include "model/tokenizer/utf8.h"

namespace motley {
namespace {

enum class CharClass : uint8_t { kLetter, kDigit, kSpace, kSymbol, kEndOfText };

CharClass ClassOf(char32_t code, bool marks_are_letters) {
  switch (utf8proc_category(static_cast<int32_t>(code))) {
    case UTF8PROC_CATEGORY_LU:
    case UTF8PROC_CATEGORY_LL:
    case UTF8PROC_CATEGORY_LT:
    case UTF8PROC_CATEGORY_LM:
    case UTF8PROC_CATEGORY_LO:
      return CharClass::kLetter;
    case UTF8PROC_CATEGORY_MN:
    case UTF8PROC_CATEGORY_MC:
    case UTF8PROC_CATEGORY_ME:
      return marks_are_letters ? CharClass::kLetter : CharClass::kSymbol;
    case UTF8PROC_CATEGORY_ND:
    case UTF8PROC_CATEGORY_NL:
    case UTF8PROC_CATEGORY_NO:
      return CharClass::kDigit;
    default:
      return IsWhitespace(code) ? CharClass::kSpace : CharClass::kSymbol;
  }
}

bool IsLineBreak(char c) { return c == '\r' || c == '\n'; }

// The length of the English contraction that `text` begins with, or 0.
size_t ContractionBytes(absl::string_view text, bool ignore_case) {
  if (text.front() != '\'') return 0;
  for (const absl::string_view ending :
       {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
    if (ignore_case ? absl::StartsWithIgnoreCase(text, ending)
                    : absl::StartsWith(text, ending)) {
      return ending.size();
    }
  }
  constexpr absl::string_view kLongS = "'\u017F";  // Its case folds to "s".
  return ignore_case && absl::StartsWith(text, kLongS) ? kLongS.size() : 0;
}

class WordScanner {
 public:
  WordScanner(WordPattern pattern, absl::string_view text)
      : pattern_(pattern), text_(text) {}

  size_t Gpt2Word() const {
    if (const size_t bytes = ContractionBytes(text_, false)) return bytes;
    const bool cuts_digits = pattern_ == WordPattern::kSmolLm;
    if (cuts_digits && ClassAt(0) == CharClass::kDigit) {
      return CharAt(text_, 0).bytes;
    }
    const auto ends_text = [&](size_t at) {
      return at == text_.size() ||
             (cuts_digits && ClassAt(at) == CharClass::kDigit);
    };
    const size_t body = text_.front() == ' ' && !ends_text(1) ? 1 : 0;
    if (ClassAt(body) != CharClass::kSpace) return Skip(ClassAt(body), body);
    const size_t end = Skip(CharClass::kSpace, 0);
    return ends_text(end) ? end : LeaveLastSpace(end);
  }

  size_t Llama3Word() const {
    if (const size_t bytes = ContractionBytes(text_, true)) return bytes;
    const CharClass first = ClassAt(0);
    if (first == CharClass::kLetter) return Skip(first, 0);
    if (first == CharClass::kDigit) {
      return Skip(first, 0, pattern_ == WordPattern::kLlama3 ? 3 : 1);
    }
    const size_t second = CharAt(text_, 0).bytes;
    if (!IsLineBreak(text_.front()) && ClassAt(second) == CharClass::kLetter) {
      return Skip(CharClass::kLetter, second);
    }
    const size_t body = text_.front() == ' ' ? 1 : 0;
    if (ClassAt(body) == CharClass::kSymbol) {
      size_t end = Skip(CharClass::kSymbol, body);
      while (end < text_.size() && IsLineBreak(text_[end])) ++end;
      return end;
    }
    const size_t end = Skip(CharClass::kSpace, 0);
    const size_t last_break = text_.substr(0, end).find_last_of("\r\n");
    if (last_break != absl::string_view::npos) return last_break + 1;
    return end == text_.size() ? end : LeaveLastSpace(end);
  }

 private:
  CharClass ClassAt(size_t at) const {
    if (at == text_.size()) return CharClass::kEndOfText;
    return ClassOf(CharAt(text_, at).code, pattern_ == WordPattern::kQwen35);
  }

  // Where the run of `wanted` that starts at `at` ends.
  size_t Skip(CharClass wanted, size_t at,
              size_t max_chars = std::numeric_limits<size_t>::max()) const {
    for (; max_chars > 0 && ClassAt(at) == wanted; --max_chars) {
      at += CharAt(text_, at).bytes;
    }
    return at;
  }

  // Of several spaces that end at `end`, the last goes with what follows.
  size_t LeaveLastSpace(size_t end) const {
    const size_t last = end - CharBefore(text_, end).bytes;
    return last > 0 ? last : end;
  }

  WordPattern pattern_;
  absl::string_view text_;
};

}  // namespace

size_t FirstWordBytes(WordPattern pattern, absl::string_view text) {
  const WordScanner scanner(pattern, text);
  return pattern == WordPattern::kGpt2 || pattern == WordPattern::kSmolLm
             ? scanner.Gpt2Word()
             : scanner.Llama3Word();
}

}  // namespace motley
