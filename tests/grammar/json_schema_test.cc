// tests/e2e/test_grammars.py also holds answers against an outside validator.

#include "coordinator/chat/grammar/json_schema.h"

#include <algorithm>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "coordinator/chat/grammar/grammar.h"
#include "tests/grammar/matches.h"
#include "tests/grammar/piece_tokenizer.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using testing::HasSubstr;
using Texts = std::vector<std::string>;

struct Case {
  const char* schema;
  Texts good, bad;
};

class SchemaTest : public testing::Test {
 protected:
  absl::StatusOr<GrammarMatcher> Compile(absl::string_view schema) const {
    ASSIGN_OR_RETURN(const std::string gbnf, SchemaToGbnf(schema));
    return compiler_.Compile(gbnf);
  }

  void Check(const std::vector<Case>& cases) const {
    for (const Case& c : cases) {
      SCOPED_TRACE(c.schema);
      ASSERT_OK_AND_ASSIGN(const GrammarMatcher start, Compile(c.schema));
      for (const auto& text : c.good) EXPECT_TRUE(Matches(start, text)) << text;
      for (const auto& text : c.bad) EXPECT_FALSE(Matches(start, text)) << text;
    }
  }

  const PieceTokenizer tokenizer_{{"a"}};
  const GrammarCompiler compiler_{tokenizer_};
};

TEST_F(SchemaTest, Scalars) {
  Check({
      {"{}", {"1", "null", R"([{"a": [true, -1.5e+3]}])"}, {"", " 1", "nul"}},
      {"true", {R"("x")"}, {"x"}},
      {R"({"type": "integer"})", {"0", "-12"}, {"01", "1.5", "+1", "-"}},
      {R"({"type": "number"})", {"1", "0.25", "1E9"}, {".5", "1.", "NaN"}},
      {R"({"type": ["boolean", "null"]})", {"false", "null"}, {"0"}},
      {R"({"type": "STRING", "nullable": true})", {R"("")", "null"}, {"1"}},
      {R"({"enum": ["a\"\n", 1, [null], "是"]})",
       {R"("a\"\n")", "1", "[null]", R"("是")"},
       {R"("a")", "2"}},
      {R"({"enum": ["a", 1], "type": "string"})", {R"("a")"}, {"1"}},
      {R"({"const": 2, "enum": [1, 2]})", {"2"}, {"1"}},
      {R"({"minimum": 1, "exclusiveMinimum": true})", {"1.01"}, {"1", "1.0"}},
      {R"({"type": "integer", "maximum": 9223372036854775807})",
       {"9223372036854775807", "-5"},
       {"9223372036854775808"}},
      {R"({"minimum": -1e300, "maximum": 1e300})", {"-7.5", "0"}, {}},
  });
}

TEST_F(SchemaTest, Strings) {
  Check({
      {R"({"type": "string"})",
       {R"("é\n\/\u00e9\ud83d\ude00")"},
       {"\"\n\"", R"("\x")", R"("\ud83d")", R"("\ude00")", "\"\xC3\""}},
      {R"({"minLength": 2, "maxLength": 3})",
       {R"("是😀")", R"("a\n\ud83d\ude00")"},
       {R"("是")", R"("abcd")"}},
      {R"({"pattern": "^(?:ab|c)+\\d{2}\\.?$"})",
       {R"("abc12")", R"("c00.")"},
       {R"("12")", R"("c123")"}},
      {R"({"pattern": "b|^c"})", {R"("abc")", R"("ca")"}, {R"("ac")"}},
      {R"({"pattern": "^[^a]\\s.$"})",
       {R"("\"\t\\")"},
       {R"("" x")", R"("a b")", R"("b \n")"}},
      {R"({"pattern": "^[a-z]+$", "maxLength": 2})", {R"("ab")"}, {R"("abc")"}},
      {R"({"pattern": "^(?!x)\\1", "maxLength": 1})", {R"("x")"}, {R"("ab")"}},
      {R"({"pattern": "[z-a"})", {R"("?")"}, {}},
      {R"({"format": "date"})",
       {R"("2024-02-29")", R"("1999-12-31")"},
       {R"("2023-02-29")", R"("1900-02-29")", R"("2024-04-31")"}},
      {R"({"format": "date-time"})",
       {R"("2024-01-02T23:59:00.5+01:00")", R"("2024-01-02T00:00:00Z")"},
       {R"("2024-01-02T24:00:00Z")", R"("2024-01-02T00:00:00")"}},
      {R"({"format": "uuid"})",
       {R"("123e4567-e89b-12d3-a456-426614174000")"},
       {R"("123e4567")"}},
      {R"({"format": "ipv4"})", {R"("10.0.0.255")"}, {R"("10.0.0.256")"}},
      {R"({"format": "email"})", {R"("a.b@example.org")"}, {R"("a@b")"}},
      {R"({"format": "uri"})", {R"("https://example.org/%20")"}, {R"("a b")"}},
      {R"({"type": "string", "format": "colour"})", {R"("?")"}, {}},
  });
}

TEST_F(SchemaTest, Arrays) {
  Check({
      {R"({"items": {"type": "integer"}})",
       {"[]", "[1,2]", "[ 1, 2 ]", "[\n  1,\n  2\n]"},
       {"[1,]", "[null]", "[\n\n1]", "[  1]"}},
      {R"({"minItems": 2, "maxItems": 3})",
       {"[1,2]", "[1,2,3]"},
       {"[1]", "[1,2,3,4]"}},
      {R"({"maxItems": 0})", {"[]"}, {"[1]"}},
      {R"({"prefixItems": [{"const": 1}, {"const": 2}], "minItems": 1})",
       {"[1]", "[1,2]"},
       {"[]", "[2]", "[1,2,3]"}},
      {R"({"prefixItems": [{"const": 1}], "items": {"const": 2}})",
       {"[1,2,2]"},
       {"[2]", "[1,1]"}},
      {R"({"items": [{"const": 1}], "additionalItems": false})",
       {"[1]"},
       {"[1,1]"}},
  });
}

TEST_F(SchemaTest, Objects) {
  Check({
      {R"({"type": "object"})", {"{}", R"({"": {"a":1}, "b": []})"}, {"[]"}},
      {R"({"properties": {"z": {}, "b": {"const": 1}, "c": {}},
           "required": ["b"]})",
       {R"({"b":1})", R"({"z":0, "b":1, "c":2})", R"({"b":1,"c":2})"},
       {"{}", R"({"b":2})", R"({"b":1,"z":0})", R"({"b":1,"d":0})",
        R"({,"b":1})", R"({"b":1,"b":1})"}},
      {R"({"properties": {"ab": {"const": 1}},
           "additionalProperties": {"const": 2}})",
       {R"({"ab":1,"abc":2,"ax":2})", R"({"x":2})"},
       {R"({"ab":2})", R"({"a\u0062":2})", R"({"x":1})"}},
      {R"({"required": ["a"]})", {R"({"a":1,"b":2})"}, {R"({"b":2})"}},
      {R"({"properties": {"a": false, "b\"": true}})",
       {R"({"b\"":1})"},
       {R"({"a":1})"}},
      {R"({"additionalProperties": false})", {"{}"}, {R"({"a":1})"}},
      {R"({"propertyNames": {"enum": ["a", 1]}})",
       {R"({"a":1})"},
       {R"({"b":1})", "{1:1}"}},
      {R"({"patternProperties": {"^n": {"type": "null"}}})",
       {R"({"no":null})"},
       {R"({"no":1})"}},
  });
}

TEST_F(SchemaTest, Combinations) {
  Check({
      {R"({"anyOf": [{"type": "null"}, {"maxLength": 1}]})",
       {"null", R"("a")"},
       {R"("ab")"}},
      {R"({"properties": {"a": {}, "b": {}},
           "oneOf": [{"required": ["a"]}, {"required": ["b"]}]})",
       {R"({"a":1})", R"({"b":1})"},
       {"{}"}},
      {R"({"allOf": [{"properties": {"a": {"minimum": 1}}},
                     {"properties": {"a": {"maximum": 2}, "b": {}}}]})",
       {R"({"a":2,"b":0})"},
       {R"({"a":0})", R"({"a":3})"}},
      {R"({"type": "array", "items": {"$ref": "#"}})", {"[[],[[]]]"}, {"[1]"}},
      {R"({"$ref": "#/$defs/a~1%20", "maximum": 5,
           "$defs": {"a/ ": {"$ref": "#/$defs/b/0"}, "b": [{"minimum": 5}]}})",
       {"5"},
       {"4", "6"}},
      {R"({"$ref": "#"})", {"1"}, {}},
      {R"({"$ref": "other.json", "not": {}, "multipleOf": 2})", {"1"}, {}},
  });
}

TEST_F(SchemaTest, APartSeesTheWholeAndKeepsToItsNames) {
  ASSERT_OK_AND_ASSIGN(
      const std::string lines,
      SchemaToGbnf(
          R"({"properties": {"a": {"$ref": "#/b"}}, "b": {"const": 1}})", "x",
          "/properties/a"));
  ASSERT_OK_AND_ASSIGN(
      const GrammarMatcher matcher,
      compiler_.Compile(lines + *SchemaToGbnf(R"({"type": "array"})", "x-1") +
                        "root ::= x x-1 " + GbnfLiteral("\"\\\x01")));
  EXPECT_TRUE(Matches(matcher, "1[2]\"\\\x01"));
}

// `count` items, in which $0 is the item's number and $1 the next.
std::string List(int count, absl::string_view item) {
  Texts items;
  items.reserve(count);
  for (int i = 0; i < count; ++i) {
    items.push_back(absl::Substitute(item, i, i + 1));
  }
  return absl::StrJoin(items, ",");
}

TEST_F(SchemaTest, ErrorsNameTheCause) {
  const struct {
    std::string schema, message;
  } kCases[] = {
      {"{", "not valid JSON"},
      {"[]", "must be an object"},
      {"false", "allows no value"},
      {R"({"enum": []})", "allows no value"},
      {R"({"type": "integer", "minimum": 0.1, "maximum": 0.9})", "no value"},
      {R"({"required": ["a"], "properties": {"a": {"$ref": "#"}}})",
       "No text matches"},
      {R"({"type": "str"})", R"(the type "str")"},
      {R"({"$ref": "#/$defs/a"})", "#/$defs/a, which is not in it"},
      {std::string(100'000, '['), "128 levels"},
      {"{" + List(4097, R"("$0":1)") + "}", "4096 keys"},
      {"{}" + std::string(1 << 20, ' '), "1048576 bytes"},
      {R"({"allOf": [)" +
           List(40, R"({"anyOf": [{"minimum": $0}, {"minimum": $1}]})") + "]}",
       "too large a grammar"},
  };
  for (const auto& c : kCases) {
    const absl::StatusOr<GrammarMatcher> matcher = Compile(c.schema);
    EXPECT_TRUE(absl::IsInvalidArgument(matcher.status())) << c.message;
    EXPECT_THAT(MessageOf(matcher), HasSubstr(c.message));
  }
}

TEST_F(SchemaTest, LargeOrdinarySchemasFit) {
  const std::string chain =
      R"({"$ref": "#/$defs/0", "$defs": {"1000": {"const": 1}, )" +
      List(1000, R"("$0": {"items": {"$$ref": "#/$$defs/$1"}})") + "}}";
  const std::string wide = R"({"properties": {)" +
                           List(1000, R"("field$0": {"type": "string"})") +
                           "}}";
  const std::string listed = R"({"enum": [)" + List(10'000, R"("v$0")") + "]}";
  const std::string deep =
      std::string(1000, '[') + "1" + std::string(1000, ']');
  Check({{chain.c_str(), {deep}, {"[1]"}},
         {wide.c_str(), {R"({"field7": "", "field999": ""})"}, {}},
         {listed.c_str(), {R"("v9999")"}, {R"("v10000")"}}});
}

TEST_F(SchemaTest, BoundsHoldExactly) {
  std::mt19937 random(1);
  // In thousandths, with up to six digits.
  const auto draw = [&] {
    int limit = 10;
    for (int digits = random() % 6; digits > 0; --digits) limit *= 10;
    const int number = static_cast<int>(random() % (2 * limit)) - limit;
    return random() % 3 == 0 ? number / 1000 * 1000 : number;
  };
  const auto spell = [](int number) {
    std::string text =
        absl::StrFormat("%s%d.%03d", number < 0 ? "-" : "",
                        std::abs(number) / 1000, std::abs(number) % 1000);
    text.erase(text.find_last_not_of('0') + 1);
    if (text.back() == '.') text.pop_back();
    return text;
  };
  for (int round = 0; round < 200; ++round) {
    const auto [low, high] = std::minmax({draw(), draw()});
    const bool integers = round % 2 == 0;
    const bool open_low = random() % 2 == 0;
    const bool open_high = random() % 2 == 0;
    const std::string schema = absl::StrFormat(
        R"({"type": ["null", "%s"], "%s": %s, "%s": %s})",
        integers ? "integer" : "number",
        open_low ? "exclusiveMinimum" : "minimum", spell(low),
        open_high ? "exclusiveMaximum" : "maximum", spell(high));
    ASSERT_OK_AND_ASSIGN(const GrammarMatcher start, Compile(schema));
    for (const int near : {low, high, 0, draw(), draw(), draw()}) {
      for (const int step : {-1000, -10, -1, 0, 1, 10, 1000}) {
        const int number = integers ? (near + step) / 1000 * 1000 : near + step;
        EXPECT_EQ(Matches(start, spell(number)),
                  number >= low + open_low && number <= high - open_high)
            << schema << " " << spell(number);
      }
    }
  }
}

}  // namespace
}  // namespace motley
