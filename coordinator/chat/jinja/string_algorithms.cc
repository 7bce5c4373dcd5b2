#include "coordinator/chat/jinja/string_algorithms.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "model/tokenizer/utf8.h"

namespace motley::jinja {
namespace {

utf8proc_category_t CategoryOf(char32_t code) {
  return utf8proc_category(static_cast<int32_t>(code));
}

bool IsCased(char32_t code) {
  const utf8proc_category_t category = CategoryOf(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

bool EndsLine(char32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) ||
         code == 0x85 || code == 0x2028 || code == 0x2029;
}

template <typename Predicate>
ByteRange StripWhile(absl::string_view text, Side side, Predicate strips) {
  ByteRange rest = {0, text.size()};
  while (side != Side::kRight && rest.begin < rest.end) {
    const Utf8Char c = CharAt(text, rest.begin);
    if (!strips(c.code)) break;
    rest.begin += c.bytes;
  }
  while (side != Side::kLeft && rest.begin < rest.end) {
    const Utf8Char c =
        CharBefore(text.substr(rest.begin), rest.end - rest.begin);
    if (!strips(c.code)) break;
    rest.end -= c.bytes;
  }
  return rest;
}

std::string Reversed(absl::string_view text) {
  return {text.rbegin(), text.rend()};
}

// The parts come in the order in which they are met from `side`.
List SplitAtSpace(const Text& text, Side side, int64_t max_splits) {
  List parts(text.budget());
  ByteRange rest = {0, text.size()};
  const auto strip = [&](auto strips) {
    const ByteRange kept = StripWhile(
        text.bytes().substr(rest.begin, rest.end - rest.begin), side, strips);
    rest = {rest.begin + kept.begin, rest.begin + kept.end};
  };
  for (strip(IsSpace); rest.begin < rest.end; strip(IsSpace)) {
    if (max_splits-- == 0) {
      parts.Add(text.Part(rest));
      break;
    }
    const ByteRange before = rest;
    strip([](char32_t code) { return !IsSpace(code); });
    const ByteRange word = side == Side::kLeft
                               ? ByteRange{before.begin, rest.begin}
                               : ByteRange{rest.end, before.end};
    if (!parts.Add(text.Part(word))) break;
  }
  return parts;
}

// The same. From the right, it searches mirror images, which keeps it linear.
List SplitAt(const Text& text, Side side, absl::string_view separator,
             int64_t max_splits) {
  const bool mirrored = side == Side::kRight;
  const std::string mirror = mirrored ? Reversed(text.bytes()) : "";
  const absl::string_view haystack = mirrored ? mirror : text.bytes();
  const std::string needle =
      mirrored ? Reversed(separator) : std::string(separator);
  const size_t size = text.size();
  List parts(text.budget());
  for (size_t begin = 0; begin <= size;) {
    const size_t end = max_splits-- == 0
                           ? size
                           : std::min(Find(haystack, needle, begin), size);
    const ByteRange part =
        mirrored ? ByteRange{size - end, size - begin} : ByteRange{begin, end};
    if (!parts.Add(text.Part(part))) break;
    begin = end + needle.size();
  }
  return parts;
}

bool StartsWord(Casing casing, char32_t previous) {
  if (casing == Casing::kTitle) return !IsCased(previous);
  return casing == Casing::kJinjaTitle &&
         (IsSpace(previous) ||
          std::u32string_view(U"-({[<").find(previous) != kNotFound);
}

}  // namespace

bool IsSpace(char32_t code) {
  return IsWhitespace(code) || (code >= 0x1C && code <= 0x1F);
}

bool IsLetter(char32_t code) {
  const utf8proc_category_t category = CategoryOf(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

bool IsDigit(char32_t code) { return CategoryOf(code) == UTF8PROC_CATEGORY_ND; }

bool HasCasing(absl::string_view text, Casing casing) {
  const auto wanted =
      casing == Casing::kLower ? UTF8PROC_CATEGORY_LL : UTF8PROC_CATEGORY_LU;
  bool found = false;
  for (size_t at = 0; at < text.size(); at += CharAt(text, at).bytes) {
    const char32_t code = CharAt(text, at).code;
    if (!IsCased(code)) continue;
    if (CategoryOf(code) != wanted) return false;
    found = true;
  }
  return found;
}

size_t Find(absl::string_view text, absl::string_view needle, size_t from) {
  if (needle.empty()) return from;
  // Unlike string_view::find(), memmem() is linear on repetitive text.
  const void* found = memmem(text.data() + from, text.size() - from,
                             needle.data(), needle.size());
  return found == nullptr ? kNotFound
                          : static_cast<const char*>(found) - text.data();
}

size_t FindLast(absl::string_view text, absl::string_view needle) {
  const size_t found = Find(Reversed(text), Reversed(needle));
  return found == kNotFound ? found : text.size() - needle.size() - found;
}

ByteRange StripSpace(absl::string_view text, Side side) {
  return StripWhile(text, side, IsSpace);
}

Value Strip(const Text& text, Side side, const Value& characters) {
  if (characters.is(Kind::kNone)) {
    return text.Part(StripSpace(text.bytes(), side));
  }
  if (!characters.is(Kind::kString)) {
    return Cannot(text.budget(), "strip", characters);
  }
  const absl::string_view listed = characters.text().bytes();
  absl::flat_hash_set<char32_t> codes;
  for (size_t at = 0; at < listed.size(); at += CharAt(listed, at).bytes) {
    codes.insert(CharAt(listed, at).code);
  }
  return text.Part(StripWhile(
      text.bytes(), side, [&](char32_t code) { return codes.contains(code); }));
}

Value Split(const Text& text, Side side, const Value& separator,
            int64_t max_splits) {
  const bool at_space = separator.is(Kind::kNone);
  if (!at_space && !(separator.is(Kind::kString) && separator.Truth())) {
    return Failure(text.budget(), "a separator must be a string, not empty");
  }
  max_splits = std::max<int64_t>(max_splits, -1);
  List parts = at_space
                   ? SplitAtSpace(text, side, max_splits)
                   : SplitAt(text, side, separator.text().bytes(), max_splits);
  if (side == Side::kLeft) return parts;
  List in_order(text.budget());
  for (size_t i = parts.size(); i > 0; --i) in_order.Add(parts[i - 1]);
  return in_order;
}

List SplitLines(const Text& text, bool keep_ends) {
  const absl::string_view bytes = text.bytes();
  List lines(text.budget());
  size_t begin = 0;
  for (size_t at = 0; at < bytes.size() && text.budget().ok();) {
    const Utf8Char c = CharAt(bytes, at);
    const size_t end = at;
    at += absl::StartsWith(bytes.substr(at), "\r\n") ? 2 : c.bytes;
    if (!EndsLine(c.code)) continue;
    lines.Add(text.Part({begin, keep_ends ? at : end}));
    begin = at;
  }
  if (begin < bytes.size()) lines.Add(text.Part({begin, bytes.size()}));
  return lines;
}

List Characters(const Text& text) {
  List characters(text.budget());
  for (size_t at = 0; at < text.size();) {
    const size_t end = at + CharAt(text.bytes(), at).bytes;
    if (!characters.Add(text.Part({at, end}))) break;
    at = end;
  }
  return characters;
}

Text Replace(const Text& text, const Text& old, const Text& replacement,
             int64_t max_count) {
  Text result(text.budget());
  size_t copied = 0;
  size_t from = 0;
  for (int64_t count = 0; count != max_count && text.budget().ok(); ++count) {
    const size_t found = Find(text.bytes(), old.bytes(), from);
    if (found == kNotFound) break;
    result.Append(text, {copied, found});
    result.Append(replacement);
    from = copied = found + old.size();
    if (found == text.size()) break;
    // The empty string is found before each character.
    if (old.size() == 0) from += CharAt(text.bytes(), from).bytes;
  }
  result.Append(text, {copied, text.size()});
  return result;
}

Text Recase(const Text& text, Casing casing) {
  constexpr char32_t kSharpS = 0xDF;
  text.budget().Spend(text.size() / 2);  // Far slower than reading.
  Text result(text.budget());
  size_t copied = 0;
  char32_t previous = 0;
  for (size_t at = 0; at < text.size() && text.budget().ok();) {
    const Utf8Char c = CharAt(text.bytes(), at);
    const bool raises = casing == Casing::kUpper ||
                        (at == 0 && casing != Casing::kLower) ||
                        StartsWord(casing, previous);
    const auto code = static_cast<int32_t>(c.code);
    const int32_t changed =
        raises ? utf8proc_toupper(code) : utf8proc_tolower(code);
    const bool doubles = raises && c.code == kSharpS;
    if (changed != code || doubles) {
      const bool whole =
          casing == Casing::kUpper || casing == Casing::kJinjaTitle;
      result.Append(text, {copied, at});
      result.Append(doubles ? (whole ? "SS" : "Ss") : ToUtf8(changed),
                    text.origin(at));
      copied = at + c.bytes;
    }
    previous = c.code;
    at += c.bytes;
  }
  result.Append(text, {copied, text.size()});
  return result;
}

Text Repeat(const Text& text, int64_t count) {
  Text result(text.budget());
  for (; count > 0 && text.size() > 0 && text.budget().ok(); --count) {
    result.Append(text);
  }
  return result;
}

Text Pad(const Text& text, Side side, int64_t width, const Text& fill) {
  const auto length = static_cast<int64_t>(CountChars(text.bytes()));
  const int64_t missing = std::max(width, length) - length;
  int64_t left = side == Side::kLeft ? missing : 0;
  if (side == Side::kBoth) left = missing / 2 + (missing & width & 1);
  Text result = Repeat(fill, left);
  result.Append(text);
  result.Append(Repeat(fill, missing - left));
  return result;
}

}  // namespace motley::jinja
