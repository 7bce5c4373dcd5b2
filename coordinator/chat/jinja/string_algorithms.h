// Python's string algorithms, on Text. Each takes time in proportion to the
// strings that it is given, and leaves spending the steps for reading them to
// its caller.

#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_STRING_ALGORITHMS_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_STRING_ALGORITHMS_H_

#include <cstddef>
#include <cstdint>

#include "absl/strings/string_view.h"
#include "coordinator/chat/jinja/text.h"
#include "coordinator/chat/jinja/value.h"

namespace motley::jinja {

inline constexpr size_t kNotFound = absl::string_view::npos;

enum class Side : uint8_t { kLeft, kRight, kBoth };

enum class Casing : uint8_t {
  kLower,
  kUpper,
  kCapitalized,
  kTitle,       // str.title(): a word is a run of letters.
  kJinjaTitle,  // The filter: a word follows a space, a dash or a bracket.
};

// Python's whitespace, which is Unicode's and four separators.
bool IsSpace(char32_t code);
bool IsLetter(char32_t code);
bool IsDigit(char32_t code);
// Whether it has letters of this casing, kLower or kUpper, and no others.
bool HasCasing(absl::string_view text, Casing casing);

// These return a byte offset, or kNotFound.
size_t Find(absl::string_view text, absl::string_view needle, size_t from = 0);
size_t FindLast(absl::string_view text, absl::string_view needle);

// What is left without whitespace at the ends.
ByteRange StripSpace(absl::string_view text, Side side);
// `characters` is a string of those to strip, or none for whitespace.
Value Strip(const Text& text, Side side, const Value& characters);

// Splits at `separator`, or at runs of whitespace if it is none, starting from
// `side`. A negative `max_splits` means no limit, here and in Replace().
Value Split(const Text& text, Side side, const Value& separator,
            int64_t max_splits);
List SplitLines(const Text& text, bool keep_ends);
List Characters(const Text& text);

Text Replace(const Text& text, const Text& old, const Text& replacement,
             int64_t max_count);
Text Recase(const Text& text, Casing casing);
Text Repeat(const Text& text, int64_t count);
// Adds `fill` at `side`, up to `width` characters.
Text Pad(const Text& text, Side side, int64_t width, const Text& fill);

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_STRING_ALGORITHMS_H_
