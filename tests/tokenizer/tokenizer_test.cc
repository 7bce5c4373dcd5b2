#include "model/tokenizer/tokenizer.h"

#include <cmath>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "model/tokenizer/word_pattern.h"
#include "tests/support/status_matchers.h"
#include "tests/tokenizer/test_vocabulary.h"

namespace motley {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string Show(TestVocabulary vocabulary, const PromptText& text) {
  const auto tokenizer = Tokenizer::Load(vocabulary.metadata());
  return tokenizer.ok() ? ShowTokens(**tokenizer, text) : MessageOf(tokenizer);
}

std::string Show(const TestVocabulary& vocabulary, const std::string& text) {
  return Show(vocabulary, PromptText::Markup(text));
}

TEST(WordPatternTest, CutsWordsAsTheRegularExpressionsDo) {
  using enum WordPattern;
  const struct {
    WordPattern pattern;
    absl::string_view text, want;
  } kCases[] = {
      {kGpt2, "I'm 12345 OK'S", "I/'m/ 12345/ OK/'/S"},
      {kGpt2, "a   b\n\nc\t!  ", "a/  / b/\n/\n/c/\t/!/  "},
      {kSmolLm, "a  12  b 3", "a/  /1/2/ / b/ /3"},
      {kLlama3, "OK'Sam 12345", "OK/'S/am/ /123/45"},
      {kLlama3, "f(x) {\r\n  \n  y", "f/(x/)/ {\r\n/  \n/ / y"},
      {kLlama3, "\ta\nb\u3000\u3000中", "\ta/\n/b/\u3000/\u3000中"},
      {kQwen2, "12½ e\u0301\u0301x", "1/2/½/ e/\u0301\u0301/x"},
      {kQwen35, "12½ e\u0301\u0301x", "1/2/½/ e\u0301\u0301x"},
      {kQwen2, "a\xFF\xE4\xB8 b", "a/\xFF\xE4\xB8/ b"},
  };
  for (const auto& c : kCases) {
    std::vector<absl::string_view> words;
    for (absl::string_view rest = c.text; !rest.empty();) {
      words.push_back(rest.substr(0, FirstWordBytes(c.pattern, rest)));
      rest.remove_prefix(words.back().size());
    }
    EXPECT_EQ(absl::StrJoin(words, "/"), c.want);
  }
}

TEST(BytePairTest, MergesByRankAndThenFromTheLeft) {
  const auto vocabulary = TestVocabulary::ByteLevel(
      "qwen2", {"b c", "a b", "a a", "aa aa", "Ġ a", "c Ġ"});
  const struct {
    const char *text, *want;
  } kCases[] = {
      {"", ""},         {"abc", "a/bc"},     {"abd", "ab/d"},
      {"aaa", "aa/a"},  {"aaaaa", "aaaa/a"}, {"c a", "c/ a"},
      {"c d", "c/ /d"},  // Never across words.
  };
  for (const auto& c : kCases) EXPECT_EQ(Show(vocabulary, c.text), c.want);
}

TEST(BytePairTest, OnlyLlama3TakesAWholeWordWithoutMerging) {
  auto vocabulary = TestVocabulary::ByteLevel("llama-bpe");
  vocabulary.Add("Ġcat");
  EXPECT_EQ(Show(vocabulary, " cat cats"), " cat/ /c/a/t/s");
  vocabulary.Set("tokenizer.ggml.pre", "qwen2");
  EXPECT_EQ(Show(vocabulary, " cat"), " /c/a/t");
}

TEST(BytePairTest, LeavesOutAByteThatHasNoToken) {
  auto vocabulary = TestVocabulary::ByteLevel("smollm", {"! ?"});
  vocabulary.tokens[4] = "other";
  EXPECT_EQ(Show(vocabulary, "!\x04?"), "!?");
}

TEST(SentencePieceTest, MergesByScoreAndSpellsTheRestAsBytes) {
  auto vocabulary =
      TestVocabulary::SentencePiece({"bc", "ab", "▁a", "▁▁", "▁", "中"});
  const struct {
    const char *text, *want;
  } kCases[] = {
      {"", ""},         {"abc", " a/bc"},          {"ab", " /ab"},
      {"  a", "  / a"}, {"中é", " /中/\xC3/\xA9"}, {"a</s>a", " a/[</s>]/ a"},
  };
  for (const auto& c : kCases) EXPECT_EQ(Show(vocabulary, c.text), c.want);
  vocabulary.Set("tokenizer.ggml.add_space_prefix", int64_t{0});
  EXPECT_EQ(Show(vocabulary, "ab"), "ab");
  EXPECT_EQ(Show(TestVocabulary::SentencePiece({"▁", "a"}, false), "a中文a"),
            " /a/[<unk>]/a");
}

TEST(SpecialTokenTest, AControlTokenCountsOnlyOutsideLiteralText) {
  auto vocabulary = TestVocabulary::ByteLevel("qwen2");
  vocabulary.Add("<c>", TokenType::kControl);
  vocabulary.Add("<c>>", TokenType::kControl);
  vocabulary.Add("<u>", TokenType::kUserDefined);
  const struct {
    const char* name;
    PromptText text;
    const char* want;
  } kCases[] = {
      {"markup", {"a<c><u>", {}}, "a/[<c>]/<u>"},
      {"longest", {"<<c>>", {}}, "</[<c>>]"},
      {"literal", {"<c><u>", {{0, 6}}}, "</c/>/<u>"},
      {"next to literal", {"a<c>b", {{0, 1}, {4, 5}}}, "a/[<c>]/b"},
      {"literal start", {"<c>", {{0, 1}}}, "</c/>"},
      {"literal middle", {"<c>", {{1, 2}}}, "</c/>"},
      {"literal end", {"<c>", {{2, 3}}}, "</c/>"},
      {"the shorter is markup", {"<c>>", {{3, 4}}}, "[<c>]/>"},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.name);
    EXPECT_EQ(Show(vocabulary, c.text), c.want);
  }
}

TEST(SpecialTokenTest, AUserDefinedTokenBetweenBarsIsAControlToken) {
  const struct {
    std::string spelling;
    bool control;
  } kCases[] = {
      {"<|User|>", true}, {"<\uFF5CUser\uFF5C>", true},
      {"<think>", false}, {"<|User>", false},
      {"<|>", false},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.spelling);
    auto vocabulary = TestVocabulary::ByteLevel("qwen2");
    vocabulary.Add(c.spelling, TokenType::kUserDefined);
    EXPECT_EQ(Show(vocabulary, c.spelling),
              c.control ? "[" + c.spelling + "]" : c.spelling);
    // In a message, a control token falls apart into its bytes.
    EXPECT_EQ(Show(vocabulary, PromptText::Literal(c.spelling)).size(),
              c.control ? 2 * c.spelling.size() - 1 : c.spelling.size());
  }
}

TEST(SpecialTokenTest, MergingNeverMakesAControlToken) {
  auto byte_level = TestVocabulary::ByteLevel("llama-bpe", {"< |", "<| >"});
  byte_level.types.back() = static_cast<int32_t>(TokenType::kControl);
  EXPECT_EQ(Show(byte_level, PromptText::Literal("<|>")), "<|/>");
  EXPECT_EQ(
      Show(TestVocabulary::SentencePiece({"<s"}), PromptText::Literal("<s>")),
      " /<s/>");
}

TEST(TokenizerTest, FindsEndTokensByKeyAndBySpelling) {
  auto vocabulary = TestVocabulary::ByteLevel("llama-bpe");
  const int32_t bos = vocabulary.Add("<bos>", TokenType::kControl);
  const int32_t eos = vocabulary.Add("<eos>", TokenType::kUserDefined);
  const int32_t eom = vocabulary.Add("<eom>", TokenType::kControl);
  const int32_t mistyped = vocabulary.Add("<|im_end|>", TokenType::kNormal);
  const int32_t unused = vocabulary.Add("[PAD1]", TokenType::kUnused);
  vocabulary.Set("tokenizer.ggml.bos_token_id", bos);
  vocabulary.Set("tokenizer.ggml.eos_token_id", eos);
  vocabulary.Set("tokenizer.ggml.eom_token_id", eom);
  vocabulary.Set("tokenizer.ggml.eot_token_id", 0xFFFFFFFF);
  ASSERT_OK_AND_ASSIGN(const auto tokenizer,
                       Tokenizer::Load(vocabulary.metadata()));
  EXPECT_THAT(tokenizer->end_tokens(), ElementsAre(eos, eom, mistyped));
  EXPECT_TRUE(tokenizer->IsControl(eos));
  EXPECT_TRUE(tokenizer->IsControl(mistyped));
  EXPECT_EQ(tokenizer->Piece(unused), "");
  EXPECT_EQ(tokenizer->bos(), bos);
  EXPECT_TRUE(tokenizer->wants_bos());

  vocabulary.Set("tokenizer.ggml.add_bos_token", int64_t{0});
  ASSERT_OK_AND_ASSIGN(const auto other,
                       Tokenizer::Load(vocabulary.metadata()));
  EXPECT_FALSE(other->wants_bos());
}

TEST(TokenizerTest, FindsInfillTokensByKeyAndBySpelling) {
  auto vocabulary = TestVocabulary::ByteLevel("qwen2");
  const auto load = [&] { return *Tokenizer::Load(vocabulary.metadata()); };
  const int32_t prefix =
      vocabulary.Add("<fim_prefix>", TokenType::kUserDefined);
  const int32_t suffix = vocabulary.Add("<hole>", TokenType::kControl);
  const int32_t middle = vocabulary.Add("<|fim_middle|>", TokenType::kControl);
  const int32_t file = vocabulary.Add("<next>", TokenType::kControl);
  EXPECT_FALSE(load()->infill_tokens());

  vocabulary.Set("tokenizer.ggml.suffix_token_id", suffix);
  vocabulary.Set("tokenizer.ggml.fim_sep_token_id", file);
  vocabulary.Set("tokenizer.ggml.fim_mid_token_id", 99999);
  const auto tokenizer = load();
  const auto found = tokenizer->infill_tokens().value_or(InfillTokens());
  EXPECT_THAT((std::vector{found.prefix, found.suffix, found.middle}),
              ElementsAre(prefix, suffix, middle));
  EXPECT_EQ(found.project, std::nullopt);
  EXPECT_EQ(found.file, file);
  EXPECT_THAT(tokenizer->end_tokens(), ElementsAre(file));
  EXPECT_TRUE(tokenizer->IsControl(prefix));
}

TEST(TokenizerTest, NamesWhatIsWrongWithAVocabulary) {
  using V = TestVocabulary;
  const struct {
    std::function<void(V&)> damage;
    const char* want;
  } kCases[] = {
      {[](V& v) { v.Set("tokenizer.ggml.model", "bert"); }, "\"bert\""},
      {[](V& v) { v.Set("tokenizer.ggml.model", ""); }, "has no tokenizer"},
      {[](V& v) { v.Set("tokenizer.ggml.pre", "tekken"); }, "\"tekken\""},
      {[](V& v) { v.Set("tokenizer.ggml.pre", ""); }, "pre is missing"},
      {[](V& v) { v.Set("tokenizer.ggml.pre", 2); }, "should hold a string"},
      {[](V& v) { v.tokens.clear(); }, "tokens has 0 entries"},
      {[](V& v) { v.types.resize(9); }, "type has 9 entries for 256 tokens"},
      {[](V& v) { v.merges = {"a b", "ab"}; }, "entry 1 of"},
      {[](V& v) { v.Set("tokenizer.ggml.eos_token_id", 256); },
       "eos_token_id is 256, but there are 256 tokens"},
      {[](V& v) { v.Set("tokenizer.ggml.bos_token_id", -7); }, "is -7"},
      {[](V& v) {
         v.Set("tokenizer.ggml.model", "llama");
         v.scores.resize(1);
       },
       "scores has 1 entries"},
  };
  for (const auto& c : kCases) {
    auto vocabulary = TestVocabulary::ByteLevel("qwen2");
    c.damage(vocabulary);
    EXPECT_THAT(Show(vocabulary, "a"), HasSubstr(c.want));
  }
}

// One of each kind, with untidy entries that must do no harm.
std::vector<TestVocabulary> EveryKind() {
  std::vector<TestVocabulary> all;
  for (const char* pre : {"qwen2", "qwen35", "llama-bpe", "gpt-2", "smollm"}) {
    all.push_back(TestVocabulary::ByteLevel(
        pre, {"a a", "Ġ Ġ", "aa aa", "ĠĠ Ġ", "7 7", "ä ¸", "< <", "Ġ Ċ"}));
    all.back().merges.insert(all.back().merges.end(), {"x y", "no such", "a "});
  }
  all.push_back(
      TestVocabulary::SentencePiece({"aa", "▁▁", "aaaa", "中", "<<"}));
  all.back().Set("tokenizer.ggml.add_space_prefix", int64_t{0});
  all.back().scores.back() = NAN;
  for (TestVocabulary& vocabulary : all) {
    vocabulary.Add("<<|>", TokenType::kControl);
    vocabulary.Add("", TokenType::kControl);
    vocabulary.Add("");
    vocabulary.Add("aa");
    vocabulary.Add("<0xZZ>", TokenType::kByte);
    vocabulary.Add("\xFF", static_cast<TokenType>(99));
  }
  return all;
}

std::string RoundTrip(const Tokenizer& tokenizer, const std::string& text) {
  std::string bytes;
  for (const int32_t token : tokenizer.Encode(PromptText::Markup(text))) {
    bytes += std::string(tokenizer.Piece(token));
  }
  return bytes;
}

TEST(TokenizerTest, AnyBytesSurviveARoundTrip) {
  const std::vector<std::string> fragments = {
      "a",  "aaa",      " ",      "\n",     "\r", "7",    "'s", "'",
      "中", "\xE4\xB8", "\u0301", "\u00A0", "<",  "<<|>", "xy", "😀"};
  std::mt19937 random(1);
  for (TestVocabulary& vocabulary : EveryKind()) {
    ASSERT_OK_AND_ASSIGN(const auto tokenizer,
                         Tokenizer::Load(vocabulary.metadata()));
    for (int round = 0; round < 500; ++round) {
      std::string text;
      for (int parts = round % 20; parts > 0; --parts) {
        text += random() % 8 == 0 ? std::string(1, static_cast<char>(random()))
                                  : fragments[random() % fragments.size()];
      }
      ASSERT_EQ(RoundTrip(*tokenizer, text), text);
    }
  }
}

// Quadratic work on these would run into the limit on a hung test.
TEST(TokenizerTest, LongRunsSurviveARoundTrip) {
  for (TestVocabulary& vocabulary : EveryKind()) {
    ASSERT_OK_AND_ASSIGN(const auto tokenizer,
                         Tokenizer::Load(vocabulary.metadata()));
    for (const char* unit : {" ", "7", "中", "a", " \n", "<", "\x80"}) {
      std::string text;
      while (text.size() < 200'000) text += unit;
      EXPECT_TRUE(RoundTrip(*tokenizer, text + "x") == text + "x") << unit;
    }
  }
}

}  // namespace
}  // namespace motley
