#include "coordinator/chat/reply/loose_json.h"

#include <cmath>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "model/tokenizer/utf8.h"

namespace motley {
namespace {

// Below the limit for requests, in which a call comes back.
constexpr int kMaxDepth = 100;

// The letter after a backslash, and the byte that it stands for.
constexpr absl::string_view kEscapeLetters = "\"\\bfnrt/'";
constexpr absl::string_view kEscapedBytes = "\"\\\b\f\n\r\t/'";

// Reads "\uXXXX", or stays.
std::optional<char32_t> ReadCodeUnit(Scanner& in) {
  const size_t begin = in.at();
  if (!in.Take("\\u")) return std::nullopt;
  int count = 0;
  const absl::string_view digits = in.TakeWhile(
      [&count](char c) { return count++ < 4 && absl::ascii_isxdigit(c); });
  uint32_t unit = 0;
  if (digits.size() == 4 && absl::SimpleHexAtoi(digits, &unit)) return unit;
  in.MoveTo(begin);
  return std::nullopt;
}

std::string ReadEscape(Scanner& in) {
  if (const std::optional<char32_t> unit = ReadCodeUnit(in)) {
    if (*unit < 0xD800 || *unit > 0xDFFF) return ToUtf8(*unit);
    const size_t after = in.at();
    const char32_t low = ReadCodeUnit(in).value_or(0);
    if (*unit < 0xDC00 && low >= 0xDC00 && low <= 0xDFFF) {
      return ToUtf8(0x10000 + ((*unit - 0xD800) << 10) + (low - 0xDC00));
    }
    in.MoveTo(after);
    return ToUtf8(0xFFFD);
  }
  in.Next();
  const size_t known = kEscapeLetters.find(static_cast<char>(in.Peek()));
  if (known == kEscapeLetters.npos) return "\\";
  in.Next();
  return {kEscapedBytes[known]};
}

bool ReadString(Scanner& in, std::string& text) {
  const int quote = in.Next();
  if (quote != '"' && quote != '\'') return false;
  text.clear();
  while (true) {
    absl::StrAppend(&text, in.TakeWhile([quote](char c) {
      return c != quote && c != '\\';
    }));
    if (in.Peek() != '\\') return in.Next() == quote;
    text += ReadEscape(in);
  }
}

// kString for what JSON does not take as a number.
LooseJson::Type TypeOfNumber(absl::string_view word) {
  Scanner in(word, true);
  const auto digits = [&in] { return in.TakeWhile(absl::ascii_isdigit); };
  in.Take("-");
  const absl::string_view whole = digits();
  bool valid = whole.size() == 1 || (!whole.empty() && whole[0] != '0');
  const bool is_integer = in.AtEnd();
  if (in.Take(".")) valid &= !digits().empty();
  if (in.Take("e") || in.Take("E")) {
    if (!in.Take("+")) in.Take("-");
    valid &= !digits().empty();
  }
  double value = 0;
  if (!valid || !in.AtEnd() || !absl::SimpleAtod(word, &value) ||
      !std::isfinite(value)) {
    return LooseJson::kString;
  }
  return is_integer ? LooseJson::kInteger : LooseJson::kFraction;
}

bool ReadWord(Scanner& in, LooseJson& value) {
  const absl::string_view word = in.TakeWhile([](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '+' || c == '.';
  });
  if (word == "null" || word == "None") return true;
  if (word == "true" || word == "True" || word == "false" || word == "False") {
    value.type = LooseJson::kBoolean;
    value.text = absl::AsciiStrToLower(word);
    return true;
  }
  value.type = TypeOfNumber(word);
  value.text = std::string(word);
  return value.type != LooseJson::kString ||
         (!word.empty() && absl::ascii_isdigit(word[0]));
}

bool ReadValue(Scanner& in, int depth, LooseJson& value);

bool ReadItems(Scanner& in, int depth, LooseJson& value) {
  const bool is_object = in.Next() == '{';
  value.type = is_object ? LooseJson::kObject : LooseJson::kArray;
  const absl::string_view closer = is_object ? "}" : "]";
  do {
    in.SkipSpace();
    if (in.Take(closer)) return true;
    LooseJson item;
    if (is_object) {
      if (!ReadString(in, item.key)) return false;
      in.SkipSpace();
      if (!in.Take(":")) return false;
    }
    if (!ReadValue(in, depth + 1, item)) return false;
    value.items.push_back(std::move(item));
    in.SkipSpace();
  } while (in.Take(","));
  return in.Take(closer) ||
         (is_object && depth == 0 && (in.AtEnd() || in.Sees("</")));
}

bool ReadValue(Scanner& in, int depth, LooseJson& value) {
  in.SkipSpace();
  const int first = in.Peek();
  if (first == '{' || first == '[') {
    return depth < kMaxDepth && ReadItems(in, depth, value);
  }
  if (first != '"' && first != '\'') return ReadWord(in, value);
  value.type = LooseJson::kString;
  return ReadString(in, value.text);
}

void AppendQuoted(absl::string_view text, std::string& out) {
  out += '"';
  for (const char c : text) {
    if (c != '"' && c != '\\' && static_cast<unsigned char>(c) >= ' ') {
      out += c;
    } else if (const size_t at = kEscapedBytes.find(c); at != text.npos) {
      out += {'\\', kEscapeLetters[at]};
    } else {
      absl::StrAppend(&out, "\\u", absl::Hex(c, absl::kZeroPad4));
    }
  }
  out += '"';
}

void Append(const LooseJson& value, std::string& out) {
  const bool is_object = value.type == LooseJson::kObject;
  if (value.type == LooseJson::kString) {
    AppendQuoted(value.text, out);
  } else if (is_object || value.type == LooseJson::kArray) {
    out += is_object ? '{' : '[';
    for (const LooseJson& item : value.items) {
      if (&item != value.items.data()) out += ',';
      if (is_object) {
        AppendQuoted(item.key, out);
        out += ':';
      }
      Append(item, out);
    }
    out += is_object ? '}' : ']';
  } else {
    out += value.text;
  }
}

}  // namespace

const LooseJson* LooseJson::Find(absl::string_view name) const {
  if (type != kObject) return nullptr;
  for (const LooseJson& item : items) {
    if (item.key == name) return &item;
  }
  return nullptr;
}

std::string LooseJson::Dump() const {
  std::string out;
  Append(*this, out);
  return out;
}

bool ReadLooseJson(Scanner& in, LooseJson& value) {
  return ReadValue(in, 0, value);
}

std::optional<LooseJson> ParseLooseJson(absl::string_view text) {
  Scanner in(text, true);
  LooseJson value;
  if (!ReadValue(in, 1, value)) return std::nullopt;
  in.SkipSpace();
  if (!in.AtEnd()) return std::nullopt;
  return value;
}

}  // namespace motley
