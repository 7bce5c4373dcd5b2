// GBNF: what it matches, its errors and limits, and its masks.

#include <cstdint>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "coordinator/chat/grammar/grammar.h"
#include "coordinator/chat/grammar/json_schema.h"
#include "model/tokenizer/utf8.h"
#include "tests/grammar/matches.h"
#include "tests/grammar/piece_tokenizer.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using testing::HasSubstr;
using Texts = std::vector<std::string>;

constexpr int32_t kEnd = PieceTokenizer::kEnd;

std::vector<int32_t> TokensOf(const TokenMask& mask) {
  std::vector<int32_t> tokens;
  for (size_t token = 0; token < 32 * mask.size(); ++token) {
    if (Allows(mask, token)) tokens.push_back(token);
  }
  return tokens;
}

std::string Times(int count, const std::string& text) {
  return absl::StrJoin(Texts(count, text), "");
}

class GbnfTest : public testing::Test {
 protected:
  std::string Shown(const TokenMask& mask) const {
    return absl::StrJoin(TokensOf(mask), " ", [&](std::string* out, int token) {
      absl::StrAppend(out, tokenizer_.Piece(token));
    });
  }

  const PieceTokenizer tokenizer_{{"a", "b", "ab", "ba", "<tag>", "<", ""}};
  const GrammarCompiler compiler_{tokenizer_};
};

TEST_F(GbnfTest, MatchesWhatItSays) {
  const struct {
    const char* gbnf;
    Texts good, bad;
  } kCases[] = {
      {R"(root ::= "a" | "b" "c" |)", {"a", "bc", ""}, {"b", "ac"}},
      {R"(root ::= "a"* "b"+ "c"?)", {"b", "aabbc"}, {"a", "bcc"}},
      {R"(root ::= "ab"{2})", {"abab"}, {"ab", "abb", "ababab"}},
      {R"(root ::= "a"{ 2 , 3 } "b"{2,} "c"{,1} "d"{0})",
       {"aabb", "aaabbbbbc"},
       {"abb", "aaaabb", "aab", "aabbcc", "aabbd"}},
      {R"(root ::= ("a"?){3})", {"", "aaa"}, {"aaaa"}},
      {R"(root ::= ("a"*)* "b")", {"b", "aab"}, {"aa"}},
      {R"(root ::= [a-cx] [^a-c] [+-] [\]\[\-])", {"xé-]", "bd+-"}, {"aa+]"}},
      {R"(root ::= [ぁ-ゟ] .)", {"あ\n", "あ😀"}, {"アa", "あ\xFF", "あ"}},
      {R"(root ::= "\x41\xE9\u662F\U0001F600\t\r\n\\\"")",
       {"Aé是😀\t\r\n\\\""},
       {}},
      {"\xEF\xBB\xBF# one\r\nroot ::= ( # two\r\n \"#\" |\r\n b-1 )\r\n"
       "b-1 ::=\n  \"x\"\n  | \"y\"  # three",
       {"#", "x", "y"},
       {""}},
      {R"*(root ::= "(" root ")" root | "")*", {"", "(()())()"}, {"(", "())"}},
      {"root ::= root \"+\" root | [0-9]", {"1", "1+2+3+4"}, {"1+", "+1"}},
      {"root ::= a \"x\"\na ::= b?\nb ::= a a | \"y\"", {"x", "yyyx"}, {"y"}},
      {"root ::= \"a\"\nroot ::= \"b\"", {"b"}, {"a"}},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.gbnf);
    ASSERT_OK_AND_ASSIGN(const GrammarMatcher start, compiler_.Compile(c.gbnf));
    for (const auto& text : c.good) EXPECT_TRUE(Matches(start, text)) << text;
    for (const auto& text : c.bad) EXPECT_FALSE(Matches(start, text)) << text;
  }
}

TEST_F(GbnfTest, ErrorsNameThePlaceAndTheCause) {
  const struct {
    std::string gbnf, message;
  } kCases[] = {
      {"", "no rule `root`"},
      {"start ::= \"a\"", "no rule `root`"},
      {"root = \"a\"", "line 1, column 6: expected `::=`"},
      {"root ::= a\na ::= \"é\" b", "line 2, column 11: the rule `b` is not"},
      {"root ::= \"a", "column 10: this `\"` is not closed"},
      {"root ::= [a-", "column 10: this `[` is not closed"},
      {"root ::= (\"a\"", "column 10: this `(` is not closed"},
      {"root ::= \"a\")", "column 13: expected the name of a rule"},
      {"root ::= *", "column 10: expected a \"literal\""},
      {R"(root ::= "\q")", "column 11: expected an escape"},
      {R"(root ::= "\U00110000")", "expected an escape"},
      {R"(root ::= "\uD83D\uDE00")", "surrogate"},
      {"root ::= \"\xFF\"", "not UTF-8"},
      {"root ::= \"a\"{3,2}", "reversed"},
      {"root ::= \"a\"{x}", "expected a count"},
      {"root ::= <[9]>", "from 0 to 8"},
      {"root ::= <nothing>", "not one of the model's tokens"},
      {"root ::= \"a\" root", "No text matches"},
      {"root ::= " + Times(201, "(") + Times(201, ")"), "deeper than 200"},
      {"root ::= \"" + std::string(1'000'000, 'a') + "\"", "too large"},
      {std::string((4 << 20) + 1, ' '), "Shorten it to 4194304"},
  };
  for (const auto& c : kCases) {
    const absl::StatusOr<GrammarMatcher> matcher = compiler_.Compile(c.gbnf);
    EXPECT_TRUE(absl::IsInvalidArgument(matcher.status())) << c.message;
    EXPECT_THAT(MessageOf(matcher), HasSubstr(c.message));
  }
}

TEST_F(GbnfTest, MasksKnowTheKindsOfToken) {
  const struct {
    const char* gbnf;
    Texts said;
    const char* allowed;
  } kCases[] = {
      {R"(root ::= "ab"+)", {}, "a ab"},
      {R"(root ::= "ab"+)", {"a"}, "b ba"},
      {R"(root ::= "ab"+)", {"a", "b"}, "<end> a ab"},
      {R"(root ::= "ab"+)", {"ab", "<end>"}, ""},
      {"root ::= \"a\" | \"b\" x\nx ::= \"a\" x", {}, "a"},  // No dead ends.
      {"root ::= .+", {}, "a b ab ba <tag> <"},
      {R"(root ::= "<control>" | "<end>")", {}, "<"},
      {"root ::= <control> | <[3]>", {}, "<control> b"},
      {"root ::= <tag> !<tag>* <tag>", {}, "<tag>"},
      {"root ::= <tag> !<tag>* <tag>", {"<tag>", "a", "<tag>"}, "<end>"},
      {"root ::= !<tag>", {}, "a b ab ba <"},
      {"root ::= !<tag> | !<[2]>", {}, "a b ab ba <tag> <"},
      {R"(root ::= <tag> "a" | "<tag>b")", {"<tag>"}, "a b"},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.gbnf);
    ASSERT_OK_AND_ASSIGN(GrammarMatcher matcher, compiler_.Compile(c.gbnf));
    for (const std::string& piece : c.said) {
      ASSERT_TRUE(matcher.Accept(tokenizer_.Find(piece)));
    }
    EXPECT_EQ(Shown(*matcher.Allowed()), c.allowed);
  }
}

TEST_F(GbnfTest, AControlTokenMatchesItsSpellingOnlyIfAsked) {
  const char* gbnf = R"(root ::= "<control>")";
  ASSERT_OK_AND_ASSIGN(GrammarMatcher plain, compiler_.Compile(gbnf));
  ASSERT_OK_AND_ASSIGN(GrammarMatcher asked,
                       compiler_.Compile(gbnf, {PieceTokenizer::kControl}));
  EXPECT_EQ(Shown(*asked.Allowed()), "<control> <");
  EXPECT_FALSE(plain.Accept(PieceTokenizer::kControl));
  EXPECT_TRUE(asked.Accept(PieceTokenizer::kControl) && MayEnd(asked));
}

TEST_F(GbnfTest, DraftsAndRefusalsLeaveThePlaceAlone) {
  ASSERT_OK_AND_ASSIGN(GrammarMatcher matcher,
                       compiler_.Compile(R"(root ::= "aba")"));
  const int32_t a = tokenizer_.Find("a");
  EXPECT_FALSE(matcher.AcceptText("abb"));
  EXPECT_FALSE(matcher.Accept(kEnd));
  EXPECT_FALSE(matcher.Accept(-1) || matcher.Accept(1000));
  const std::shared_ptr<TokenConstraint> constraint = ConstraintOf(matcher);
  EXPECT_EQ(Shown(*constraint->Allowed({a, tokenizer_.Find("ba")})), "<end>");
  EXPECT_EQ(Shown(*constraint->Allowed({})), "a ab");
  constraint->Accept(a);
  EXPECT_EQ(Shown(*constraint->Allowed({})), "b ba");
}

TEST_F(GbnfTest, APlaceThatComesAgainCostsNothing) {
  ASSERT_OK_AND_ASSIGN(GrammarMatcher matcher,
                       compiler_.Compile("root ::= x root | x\nx ::= [ab]{2}"));
  ASSERT_TRUE(matcher.AcceptText("abab"));
  const std::shared_ptr<const TokenMask> mask = matcher.Allowed();
  ASSERT_TRUE(matcher.AcceptText(Times(1000, "ba")));
  EXPECT_EQ(matcher.Allowed(), mask);
}

TEST_F(GbnfTest, CountsFarFromTheirBoundsShareAMask) {
  ASSERT_OK_AND_ASSIGN(GrammarMatcher matcher,
                       compiler_.Compile(R"(root ::= [ab]{40,80} "<")"));
  std::set<std::shared_ptr<const TokenMask>> masks;
  for (int count = 0; count <= 80; ++count, matcher.AcceptText("a")) {
    masks.insert(matcher.Allowed());
    EXPECT_EQ(Shown(*matcher.Allowed()), count < 40    ? "a b ab ba"
                                         : count < 79  ? "a b ab ba <"
                                         : count == 79 ? "a b <"
                                                       : "<");
  }
  EXPECT_LT(masks.size(), 25);
}

// Its states take several times the memory that is kept.
TEST_F(GbnfTest, CountsOnWhenItsMemoryIsRenewed) {
  ASSERT_OK_AND_ASSIGN(
      GrammarMatcher matcher,
      compiler_.Compile(R"(root ::= "b" root "b" | "a"{200000})"));
  ASSERT_TRUE(matcher.AcceptText("bb" + std::string(199'999, 'a')));
  EXPECT_EQ(Shown(*matcher.Allowed()), "a ab");
  EXPECT_TRUE(Matches(matcher, "abb"));
  EXPECT_FALSE(Matches(matcher, "ab"));
}

TEST_F(GbnfTest, GivesUpOnAGrammarThatExplodes) {
  ASSERT_OK_AND_ASSIGN(
      GrammarMatcher matcher,
      compiler_.Compile(R"(root ::= ((("a"{1,999}){1,999}){1,999}){1,999})"));
  EXPECT_FALSE(matcher.AcceptText(std::string(100'000, 'a')));
  const std::shared_ptr<TokenConstraint> constraint = ConstraintOf(matcher);
  EXPECT_EQ(Shown(*constraint->Allowed({})), "");
  EXPECT_THAT(MessageOf(constraint->status()), HasSubstr("too many ways"));
}

TEST_F(GbnfTest, AClassTakesJustItsCharacters) {
  const uint32_t edges[] = {1,      0x7F,   0x7FF,   0xFFF,   0xD7FF,
                            0xE000, 0xFFFF, 0x3FFFF, 0x10FFFE};
  std::mt19937 random(1);
  const auto near_an_edge = [&] {
    return edges[random() % std::size(edges)] + random() % 3 - 1;
  };
  for (int round = 0; round < 100; ++round) {
    const uint32_t low = round % 2 == 0 ? near_an_edge() : random() % 0x20000;
    const uint32_t high =
        round % 3 == 0 ? near_an_edge() : low + random() % 5000;
    if (low > high || high > 0x10FFFF) continue;
    const bool negated = random() % 2 == 0;
    const std::string gbnf = absl::StrFormat(
        R"(root ::= [%s\U%08X-\U%08X] | "")", negated ? "^" : "", low, high);
    ASSERT_OK_AND_ASSIGN(const GrammarMatcher start, compiler_.Compile(gbnf));
    for (int i = 0; i < 90; ++i) {
      const uint32_t around = i % 3 == 0 ? low : high;
      const uint32_t code =
          i % 3 == 2 ? near_an_edge() : around + random() % 131 - 65;
      if (code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) continue;
      EXPECT_EQ(Matches(start, ToUtf8(code)),
                (low <= code && code <= high) != negated)
          << gbnf << " " << code;
    }
  }
}

// A random grammar, which says what it matches in the plainest way: by the sets
// of places in a text that each expression leads to.
class PlainGrammar {
 public:
  explicit PlainGrammar(std::mt19937& random) {
    for (int rule = 0; rule < kRules; ++rule) {
      rules_.push_back(Draw(random, 3));
      absl::StrAppend(&gbnf_, "r", rule, " ::= ", rules_.back().gbnf, "\n");
    }
  }

  const std::string& gbnf() const { return gbnf_; }

  // With `open`, any bytes may follow the text.
  bool Matches(const std::string& text, bool open) {
    text_ = text;
    open_ = open;
    ends_.assign(kRules * (text.size() + 1), 0);
    for (std::vector<Places> before; before != ends_;) {
      before = ends_;
      for (size_t i = ends_.size(); i-- > 0;) {
        ends_[i] = After(rules_[i % kRules], Places{1} << i / kRules);
      }
    }
    return (ends_[0] >> text.size() & 1) != 0;
  }

 private:
  using Places = uint64_t;
  static constexpr int kRules = 3;

  struct Expression {
    enum Kind : uint8_t { kText, kRule, kThen, kEither, kRepeat } kind;
    std::string gbnf, text;
    int rule = 0, least = 0, most = 0;
    std::vector<Expression> parts;
  };

  static Expression Draw(std::mt19937& random, int depth) {
    Expression e = {static_cast<Expression::Kind>(depth == 0 ? random() % 3 / 2
                                                             : random() % 5)};
    if (e.kind == Expression::kText) {
      e.text = Texts{"a", "a", "b", "é", "ab", ""}[random() % 6];
      e.gbnf = GbnfLiteral(e.text);
    } else if (e.kind == Expression::kRule) {
      e.rule = random() % kRules;
      e.gbnf = absl::StrCat("r", e.rule);
    } else if (e.kind == Expression::kRepeat) {
      e.parts = {Draw(random, depth - 1)};
      e.least = random() % 3;
      e.most =
          random() % 3 == 0 ? -1 : e.least + static_cast<int>(random() % 3);
      e.gbnf = absl::StrCat(e.parts[0].gbnf, "{", e.least, ",",
                            e.most < 0 ? "" : absl::StrCat(e.most), "}");
    } else {
      e.parts = {Draw(random, depth - 1), Draw(random, depth - 1)};
      e.gbnf = "(" + e.parts[0].gbnf +
               (e.kind == Expression::kThen ? " " : "|") + e.parts[1].gbnf +
               ")";
    }
    return e;
  }

  Places After(const Expression& e, Places from) const {
    if (from == 0) return 0;
    if (e.kind == Expression::kThen) {
      return After(e.parts[1], After(e.parts[0], from));
    }
    if (e.kind == Expression::kEither) {
      return After(e.parts[0], from) | After(e.parts[1], from);
    }
    Places to = 0;
    if (e.kind == Expression::kRepeat) {
      for (int i = 0; i < e.least; ++i) from = After(e.parts[0], from);
      for (int i = e.least; (from & ~to) != 0; ++i) {
        to |= from;
        if (i != e.most) from = After(e.parts[0], from);
      }
      return to;
    }
    for (size_t at = 0; at <= text_.size(); ++at) {
      if ((from >> at & 1) == 0) continue;
      if (e.kind == Expression::kRule) {
        to |= ends_[at * kRules + e.rule];
        continue;
      }
      const size_t size = std::min(e.text.size(), text_.size() - at);
      if ((open_ || size == e.text.size()) &&
          text_.compare(at, size, e.text, 0, size) == 0) {
        to |= Places{1} << (at + size);
      }
    }
    return to;
  }

  std::vector<Expression> rules_;
  std::string gbnf_ = "root ::= r0\n";
  std::string text_;
  bool open_ = false;
  std::vector<Places> ends_;  // [starts, rules]
};

TEST(MaskTest, AgreesWithAPlainMatcherOnRandomGrammars) {
  const PieceTokenizer tokenizer({"a", "b", "é", "aa", "ab", "ba", "aab", "bé",
                                  "\xC3", "\xA9", "\xA9\xC3"});
  const GrammarCompiler compiler(tokenizer);
  int steps = 0;
  for (int seed = 0; seed < 400; ++seed) {
    std::mt19937 random(seed);
    PlainGrammar plain(random);
    SCOPED_TRACE(plain.gbnf());
    absl::StatusOr<GrammarMatcher> matcher = compiler.Compile(plain.gbnf());
    ASSERT_EQ(matcher.ok(), plain.Matches("", true)) << matcher.status();
    for (std::string text; matcher.ok() && text.size() < 10; ++steps) {
      std::vector<int32_t> want;
      if (plain.Matches(text, false)) want.push_back(kEnd);
      for (int32_t token = 2; token < tokenizer.size(); ++token) {
        if (plain.Matches(absl::StrCat(text, tokenizer.Piece(token)), true)) {
          want.push_back(token);
        }
      }
      ASSERT_EQ(TokensOf(*matcher->Allowed()), want) << "after " << text;
      std::erase(want, kEnd);
      if (want.empty()) break;
      const int32_t token = want[random() % want.size()];
      ASSERT_TRUE(matcher->Accept(token));
      absl::StrAppend(&text, tokenizer.Piece(token));
    }
  }
  EXPECT_GT(steps, 500);
}

// Wide classes let whole parts of the vocabulary pass unseen.
TEST(MaskTest, AgreesWithTryingEachTokenByteByByte) {
  const PieceTokenizer tokenizer(VariedPieces());
  const GrammarCompiler compiler(tokenizer);
  const Texts grammars = {
      *SchemaToGbnf(kAnyObjectSchema),
      *SchemaToGbnf(R"({"items": {"minLength": 2, "maxLength": 26},
                        "minItems": 9})"),
      *SchemaToGbnf(R"({"items": {"pattern": "the"}, "minItems": 9})"),
      R"(root ::= "a"{150} "<" ("a"{0,150} "<"){200})",
      R"(root ::= (.{0,24} "\n"){9})",
      R"(root ::= ([a-zA-Z ]{23} [^a-z]){9})",
      R"(root ::= ([^<]* "<tag>" [^é]{3,30} [0-9]){9})"};
  std::mt19937 random(1);
  for (const std::string& gbnf : grammars) {
    ASSERT_OK_AND_ASSIGN(GrammarMatcher matcher, compiler.Compile(gbnf));
    for (std::string text; text.size() < 400 && !MayEnd(matcher);) {
      std::vector<int32_t> want;
      for (int32_t token = 2; token < tokenizer.size(); ++token) {
        if (GrammarMatcher(matcher).AcceptText(tokenizer.Piece(token))) {
          want.push_back(token);
        }
      }
      ASSERT_EQ(TokensOf(*matcher.Allowed()), want) << gbnf << "\n" << text;
      // The pieces of several bytes come first, and are preferred.
      const int32_t token = want[random() % (1 + random() % want.size())];
      ASSERT_TRUE(matcher.Accept(token));
      absl::StrAppend(&text, tokenizer.Piece(token));
    }
  }
}

}  // namespace
}  // namespace motley
