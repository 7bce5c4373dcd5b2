#include "coordinator/chat/grammar/pattern.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

namespace motley::grammar {
namespace {

constexpr size_t kMaxPatternBytes = 4096;
constexpr int kMaxNesting = 32;

CharSet Just(char32_t code) { return {{code, code}}; }

// One character of the set, as JSON usually writes it.
std::string JsonChar(const CharSet& set) {
  constexpr std::pair<char, char> kEscapes[] = {
      {'"', '"'},  {'\\', '\\'}, {'\b', 'b'}, {'\f', 'f'},
      {'\n', 'n'}, {'\r', 'r'},  {'\t', 't'}};
  CharSet letters;
  for (const auto& [code, letter] : kEscapes) {
    if (Contains(set, code)) letters.push_back(Just(letter).front());
  }
  std::string plain = GbnfClass(Unescaped(set));
  if (letters.empty()) return plain;
  return absl::StrCat("(", plain, R"( | "\\" )", GbnfClass(letters), ")");
}

// Of \d, \s and \w. Empty for any other letter.
CharSet ShorthandSet(char letter) {
  if (letter == 'd') return {{'0', '9'}};
  if (letter == 'w') return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  if (letter != 's') return {};
  return {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},
          {0x1680, 0x1680}, {0x2000, 0x200A}, {0x2028, 0x2029},
          {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000},
          {0xFEFF, 0xFEFF}};
}

// After a failure nothing is left to read, and the results mean nothing.
class Translator {
 public:
  explicit Translator(absl::string_view pattern) : rest_(pattern) {}

  // Each alternative may be anchored at either end.
  std::optional<std::string> Whole(absl::string_view any_char) {
    const std::string anything = absl::StrCat(" ", any_char, "* ");
    std::vector<std::string> choices;
    do {
      std::string& choice = choices.emplace_back(Take("^") ? "" : anything);
      choice += Sequence(0);
      if (!Take("$")) choice += anything;
    } while (Take("|"));
    if (failed_ || !rest_.empty()) return std::nullopt;
    return absl::StrCat("(", absl::StrJoin(choices, "|"), ")");
  }

  // If the pattern is one repeated character between anchors.
  std::optional<std::string> Run(Counts length) {
    if (!Take("^") || absl::StartsWith(rest_, "(")) return std::nullopt;
    const std::string one = Atom(0);
    length.Narrow(Quantifier().value_or(Counts{1, 1}));
    if (rest_ != "$") return std::nullopt;
    return length.IsEmpty() ? "[]" : one + GbnfCount(length.least, length.most);
  }

 private:
  bool Take(absl::string_view mark) {
    return absl::ConsumePrefix(&rest_, mark);
  }
  bool Sees(absl::string_view marks) const {
    return !rest_.empty() && absl::StrContains(marks, rest_[0]);
  }
  void Require(bool condition) {
    if (condition) return;
    failed_ = true;
    rest_ = {};
  }

  std::string Sequence(int depth) {
    std::string sequence;
    while (!rest_.empty() && !Sees("|)$")) {
      sequence += Atom(depth);
      if (const std::optional<Counts> counts = Quantifier()) {
        sequence += GbnfCount(counts->least, counts->most);
      }
    }
    return sequence;
  }

  std::string Atom(int depth) {
    if (Take("(")) return Group(depth + 1);
    if (Take("[")) return JsonChar(Class());
    if (Take(".")) {
      return JsonChar(
          Complement({{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}));
    }
    Require(!Sees("^$*+?|)"));
    return JsonChar(Char());
  }

  std::string Group(int depth) {
    Require(depth <= kMaxNesting);
    if (Take("?<") || Take("?P<")) {
      Require(!Sees("=!") && absl::StrContains(rest_, '>'));
      rest_.remove_prefix(rest_.find('>') + 1);
    } else {
      Take("?:");
    }
    std::string group = "(" + Sequence(depth);
    while (Take("|")) absl::StrAppend(&group, "|", Sequence(depth));
    Require(Take(")"));
    return group + ")";
  }

  CharSet Class() {
    const bool negated = Take("^");
    CharSet set;
    while (!failed_ && !Take("]")) {
      CharSet more = Char();
      if (IsOne(more) && !absl::StartsWith(rest_, "-]") && Take("-")) {
        const CharSet last = Char();
        Require(IsOne(last) && more[0].low <= last[0].low);
        more[0].high = last[0].low;
      }
      set.insert(set.end(), more.begin(), more.end());
    }
    if (failed_) return {};
    return negated ? Complement(std::move(set)) : set;
  }

  static bool IsOne(const CharSet& set) {
    return set.size() == 1 && set[0].low == set[0].high;
  }

  // A character, or a shorthand for several. Never empty.
  CharSet Char() {
    const bool escaped = Take("\\");
    std::optional<char32_t> code = ConsumeChar(rest_);
    if (escaped && code && *code < 0x80 && absl::ascii_isalnum(*code)) {
      const char letter = static_cast<char>(*code);
      const CharSet set = ShorthandSet(absl::ascii_tolower(letter));
      if (!set.empty()) {
        return absl::ascii_isupper(letter) ? Complement(set) : set;
      }
      code = Escape(letter);
    }
    Require(code && (*code < 0xD800 || *code > 0xDFFF));
    return Just(code.value_or(0));
  }

  std::optional<char32_t> Escape(char letter) {
    if (letter == 'x') return ConsumeHex(rest_, 2);
    if (letter == 'u') return ConsumeHex(rest_, 4);
    const size_t at = absl::string_view("tnvfr").find(letter);
    if (at == absl::string_view::npos) return std::nullopt;
    return '\t' + at;
  }

  std::optional<Counts> Quantifier() {
    Counts counts;
    if (Take("+")) {
      counts.least = 1;
    } else if (Take("?")) {
      counts.most = 1;
    } else if (!Take("*") && !Braces(counts)) {
      return std::nullopt;
    }
    Take("?");  // Laziness changes which match is found, and not whether.
    return counts;
  }

  // A brace that begins no count is an ordinary character.
  bool Braces(Counts& counts) {
    absl::string_view text = rest_;
    if (!absl::ConsumePrefix(&text, "{")) return false;
    const std::optional<int> least = ConsumeCount(text);
    const std::optional<int> most =
        absl::ConsumePrefix(&text, ",") ? ConsumeCount(text) : least;
    if (!least || !absl::ConsumePrefix(&text, "}")) return false;
    counts = {*least, most.value_or(kUnbounded)};
    rest_ = text;
    Require(!counts.IsEmpty());
    return true;
  }

  absl::string_view rest_;
  bool failed_ = false;
};

}  // namespace

CharSet Unescaped(const CharSet& set) {
  return Without(set, {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}});
}

void Counts::Narrow(Counts other) {
  least = std::max(least, other.least);
  if (most == kUnbounded || (other.most != kUnbounded && other.most < most)) {
    most = other.most;
  }
}

std::optional<std::string> PatternToGbnf(absl::string_view pattern,
                                         absl::string_view any_char,
                                         Counts length) {
  if (pattern.size() > kMaxPatternBytes) return std::nullopt;
  if (auto run = Translator(pattern).Run(length)) return run;
  return Translator(pattern).Whole(any_char);
}

std::string PatternOfFormat(absl::string_view format) {
  const std::string date =
      R"(([12]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|)"
      R"((0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|)"
      R"(([12]\d(0[48]|[2468][048]|[13579][26])|2000)-02-29))";
  const std::string hour = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = hour + R"(:[0-5]\d(\.\d{1,6})?(Z|[+-])" + hour + ")";
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,40}[a-zA-Z0-9])?";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string hex = "[0-9a-fA-F]";
  const std::pair<absl::string_view, std::string> patterns[] = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"uuid", hex + "{8}(-" + hex + "{4}){3}-" + hex + "{12}"},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"hostname", label + R"((\.)" + label + "){0,5}"},
      {"email", R"([\w%+-]{1,20}(\.[\w%+-]{1,20}){0,2}@)" + label + R"((\.)" +
                    label + "){1,4}"},
      {"uri", R"([a-z][a-z0-9+.-]{0,15}:([\w.~:/?#@!$&'()*+,;=-]|%)" + hex +
                  "{2}){1,2000}"},
  };
  for (const auto& [name, pattern] : patterns) {
    if (name == format) return absl::StrCat("^", pattern, "$");
  }
  return "";
}

}  // namespace motley::grammar
