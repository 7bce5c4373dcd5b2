#include "coordinator/api/text_filters.h"

#include <algorithm>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "coordinator/api/json.h"
#include "coordinator/api/line_filter.h"
#include "gtest/gtest.h"

namespace motley {
namespace {

using Strings = std::vector<std::string>;

// What the filter lets through after each piece, and then at the end.
template <typename Filter>
Strings Outputs(Filter& filter, const Strings& pieces) {
  Strings outputs;
  for (const std::string& piece : pieces) outputs.push_back(filter.Push(piece));
  outputs.push_back(filter.Flush());
  return outputs;
}

Strings RandomStrings(std::mt19937& random, absl::string_view alphabet,
                      int max_count, int max_length) {
  Strings strings(random() % (max_count + 1));
  for (std::string& text : strings) {
    text.resize(random() % (max_length + 1));
    for (char& byte : text) byte = alphabet[random() % alphabet.size()];
  }
  return strings;
}

TEST(Utf8FilterTest, HoldsBackPartsAndReplacesFaults) {
  const struct {
    const char* name;
    Strings pieces;
    const char* want;  // Outputs joined by |, with ? for U+FFFD.
  } kCases[] = {
      {"whole characters", {"aé", "北"}, "aé|北|"},
      {"a byte at a time", {"\xF0", "\x9F", "\x99", "\x82"}, "|||🙂|"},
      {"cut off at the end", {"a\xE5\x8C"}, "a|?"},
      {"cut off by text", {"\xE5\x8C", "x"}, "|?x|"},
      {"cut off by another character", {"\xE5", "é"}, "|?é|"},
      {"stray continuations", {"\x80\xBF"}, "??|"},
      {"overlong", {"\xC0\xAF", "\xE0\x80\xAF"}, "??|???|"},
      {"surrogate", {"\xED\xA0\x80"}, "???|"},
      {"beyond Unicode", {"\xF4\x90\x80\x80", "\xF5"}, "????|?|"},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.name);
    Utf8Filter filter;
    EXPECT_EQ(absl::StrJoin(Outputs(filter, c.pieces), "|"),
              absl::StrReplaceAll(c.want, {{"?", "\uFFFD"}}));
  }
}

TEST(Utf8FilterTest, AgreesWithAnotherDecoderHoweverTheBytesAreCut) {
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    const Strings pieces = RandomStrings(
        random, "a\x80\x8F\x90\x9F\xA0\xBF\xC1\xC2\xE0\xE5\xED\xF0\xF4\xF5", 6,
        3);
    const std::string bytes = absl::StrJoin(pieces, "");
    Utf8Filter filter;
    ASSERT_EQ('"' + absl::StrJoin(Outputs(filter, pieces), "") + '"',
              DumpJson(bytes))
        << absl::CHexEscape(bytes);
  }
}

TEST(StopFilterTest, ReleasesTextAsSoonAsItIsSafe) {
  const struct {
    const char* name;
    Strings stops, pieces;
    const char* want;  // Outputs joined by |.
    std::optional<std::string> match;
  } kCases[] = {
      {"no stops", {}, {"ab", "c"}, "ab|c|"},
      {"an empty stop", {""}, {"ab"}, "ab|"},
      {"inside a piece", {"b"}, {"abc", "d"}, "a||", "b"},
      {"across pieces", {"END"}, {"aE", "N", "Db"}, "a|||", "END"},
      {"a false start", {"END"}, {"aEN", "x"}, "a|ENx|"},
      {"unfinished at the end", {"END"}, {"aEN"}, "a|EN"},
      {"overlapping itself", {"aab"}, {"a", "a", "a", "b"}, "||a||", "aab"},
      {"the first to end wins", {"abcd", "bc"}, {"abcd"}, "a|", "bc"},
      {"then the longest", {"c", "bc"}, {"abc"}, "a|", "bc"},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.name);
    StopFilter filter(c.stops);
    EXPECT_EQ(absl::StrJoin(Outputs(filter, c.pieces), "|"), c.want);
    EXPECT_EQ(filter.match(), c.match);
  }
}

std::string CutTheSlowWay(const std::string& text, const Strings& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    size_t longest = 0;
    for (const std::string& stop : stops) {
      if (absl::EndsWith(text.substr(0, end), stop)) {
        longest = std::max(longest, stop.size());
      }
    }
    if (longest > 0) return text.substr(0, end - longest);
  }
  return text;
}

TEST(StopFilterTest, AgreesWithASlowSearchHoweverTheTextIsCut) {
  std::mt19937 random(2);
  for (int round = 0; round < 5000; ++round) {
    const Strings stops = RandomStrings(random, "ab", 3, 7);
    const Strings pieces = RandomStrings(random, "aaabbc", 12, 4);
    StopFilter filter(stops);
    ASSERT_EQ(absl::StrJoin(Outputs(filter, pieces), ""),
              CutTheSlowWay(absl::StrJoin(pieces, ""), stops))
        << absl::StrJoin(pieces, "|") << " with " << absl::StrJoin(stops, "|");
  }
}

TEST(LineFilterTest, EndsAtTheFirstLineBreakAfterItsTime) {
  const auto at = absl::FromUnixSeconds;
  LineFilter filter({.time = absl::Seconds(2)});
  EXPECT_EQ(filter.Push("a\n", at(10)), "a\n");
  EXPECT_EQ(filter.Push("b\n", at(11)), "b\n");
  EXPECT_EQ(filter.Push("c", at(13)), "c");
  EXPECT_FALSE(filter.ended());
  EXPECT_EQ(filter.Push(";\n", at(14)), ";\n");
  EXPECT_TRUE(filter.ended());
  EXPECT_EQ(filter.Push("d", at(14)), "");
}

}  // namespace
}  // namespace motley
