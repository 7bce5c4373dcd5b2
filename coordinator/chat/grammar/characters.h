// Sets of Unicode characters, and the bytes that spell them.

#ifndef MOTLEY_COORDINATOR_CHAT_GRAMMAR_CHARACTERS_H_
#define MOTLEY_COORDINATOR_CHAT_GRAMMAR_CHARACTERS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace motley::grammar {

inline constexpr char32_t kLastChar = 0x10FFFF;

// Both ends belong to these.
struct CharRange {
  char32_t low, high;
};
struct ByteValues {
  uint8_t low, high;
};

// In any order, and they may overlap.
using CharSet = std::vector<CharRange>;

bool Contains(const CharSet& set, char32_t code);

// In order and apart.
CharSet Complement(CharSet set);
CharSet Without(const CharSet& set, const CharSet& removed);

// A range for each byte of a character.
using Utf8Form = std::vector<ByteValues>;

// Together these match the valid UTF-8 of the set, and nothing else.
std::vector<Utf8Form> Utf8FormsOf(const CharSet& set);

// The set as GBNF writes it: [a-z].
std::string GbnfClass(const CharSet& set);

// A suffix of GBNF: {1,5}. A negative `most` sets no bound.
std::string GbnfCount(int least, int most);

// Each takes something off the front of `text`, if it is there.
std::optional<char32_t> ConsumeChar(absl::string_view& text);
std::optional<char32_t> ConsumeHex(absl::string_view& text, size_t digits);
// Larger numbers count as kLargestCount, which no answer reaches.
inline constexpr int kLargestCount = 1'000'000'000;
std::optional<int> ConsumeCount(absl::string_view& text);

// Undoes the escapes of a URI, such as %20. A stray % stays.
std::string PercentDecoded(absl::string_view text);

}  // namespace motley::grammar

#endif  // MOTLEY_COORDINATOR_CHAT_GRAMMAR_CHARACTERS_H_
