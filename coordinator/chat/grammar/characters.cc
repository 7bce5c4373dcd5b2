#include "coordinator/chat/grammar/characters.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "model/tokenizer/utf8.h"

namespace motley::grammar {
namespace {

constexpr CharRange kSurrogates = {0xD800, 0xDFFF};

// Cuts the range until its ends are equally long, and any byte after one in
// which they differ takes all its values.
void AddForms(CharRange range, std::vector<Utf8Form>& forms) {
  const auto [low, high] = range;
  const auto cut_after = [&](char32_t last) {
    AddForms({range.low, last}, forms);
    AddForms({last + 1, range.high}, forms);
  };
  for (const char32_t last : {0x7F, 0x7FF, 0xFFFF}) {
    if (low <= last && last < high) return cut_after(last);
  }
  for (const char32_t tail : {0x3F, 0xFFF, 0x3FFFF}) {
    if (high < 0x80 || (low | tail) == (high | tail)) break;
    if ((low & tail) != 0) return cut_after(low | tail);
    if ((high & tail) != tail) return cut_after((high & ~tail) - 1);
  }
  const std::string first = ToUtf8(low);
  const std::string last = ToUtf8(high);
  Utf8Form& form = forms.emplace_back();
  for (size_t i = 0; i < first.size(); ++i) {
    form.push_back(
        {static_cast<uint8_t>(first[i]), static_cast<uint8_t>(last[i])});
  }
}

std::string InClass(char32_t code) {
  if (code < 0x80 && absl::ascii_isalnum(code)) return ToUtf8(code);
  const uint32_t number = code;
  if (code < 0x100) {
    return absl::StrCat("\\x", absl::Hex(number, absl::kZeroPad2));
  }
  return absl::StrCat("\\U", absl::Hex(number, absl::kZeroPad8));
}

}  // namespace

bool Contains(const CharSet& set, char32_t code) {
  return std::ranges::any_of(
      set, [&](CharRange r) { return r.low <= code && code <= r.high; });
}

CharSet Complement(CharSet set) {
  std::ranges::sort(set, {}, &CharRange::low);
  CharSet others;
  char32_t next = 0;
  for (const auto [low, high] : set) {
    if (next < low) others.push_back({next, low - 1});
    next = std::max<char32_t>(next, high + 1);
  }
  if (next <= kLastChar) others.push_back({next, kLastChar});
  return others;
}

CharSet Without(const CharSet& set, const CharSet& removed) {
  CharSet others = Complement(set);
  others.insert(others.end(), removed.begin(), removed.end());
  return Complement(std::move(others));
}

std::vector<Utf8Form> Utf8FormsOf(const CharSet& set) {
  std::vector<Utf8Form> forms;
  for (const CharRange range : Without(set, {kSurrogates})) {
    AddForms(range, forms);
  }
  return forms;
}

std::string GbnfClass(const CharSet& set) {
  std::string text = "[";
  for (const auto [low, high] : set) {
    text += InClass(low);
    if (high > low) absl::StrAppend(&text, "-", InClass(high));
  }
  return text + "]";
}

std::string GbnfCount(int least, int most) {
  return absl::StrCat("{", least, ",", most < 0 ? "" : absl::StrCat(most), "}");
}

std::optional<char32_t> ConsumeChar(absl::string_view& text) {
  if (text.empty()) return std::nullopt;
  const Utf8Char c = CharAt(text, 0);
  if (c.bytes == 1 && c.code >= 0x80) return std::nullopt;
  text.remove_prefix(c.bytes);
  return c.code;
}

std::optional<char32_t> ConsumeHex(absl::string_view& text, size_t digits) {
  if (text.size() < digits) return std::nullopt;
  uint32_t code = 0;
  const char* end = text.data() + digits;
  if (std::from_chars(text.data(), end, code, 16).ptr != end ||
      code > kLastChar) {
    return std::nullopt;
  }
  text.remove_prefix(digits);
  return code;
}

std::optional<int> ConsumeCount(absl::string_view& text) {
  std::optional<int> count;
  for (; !text.empty() && absl::ascii_isdigit(text[0]); text.remove_prefix(1)) {
    count = std::min<int64_t>(int64_t{10} * count.value_or(0) + (text[0] - '0'),
                              kLargestCount);
  }
  return count;
}

std::string PercentDecoded(absl::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const char c = text[0];
    text.remove_prefix(1);
    decoded +=
        static_cast<char>(c == '%' ? ConsumeHex(text, 2).value_or(c) : c);
  }
  return decoded;
}

}  // namespace motley::grammar
