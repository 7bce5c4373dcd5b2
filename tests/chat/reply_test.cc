#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "coordinator/chat/reply/loose_json.h"
#include "coordinator/chat/reply/reply_constraint.h"
#include "coordinator/chat/reply/reply_parser.h"
#include "gtest/gtest.h"
#include "tests/chat/parse_reply.h"

namespace motley {
namespace {

using Pieces = std::vector<absl::string_view>;

ReplyRules RulesWith(Thought thought, CallForm form = CallForm::kXml) {
  return {.thought = thought,
          .tools = {Tool::FromSchema("f", R"({"required": ["n"], "properties": {
                        "s": {"type": "string"}, "n": {"type": "integer"}}})"),
                    Tool::FromSchema("g", "{}")},
          .form = form};
}

// As "(thought)|text|name{arguments}".
std::string Parsed(const ReplyRules& rules, const Pieces& pieces, bool ended) {
  std::vector<std::string> parts;
  for (const ReplyPart& part : ParseReply(rules, pieces, ended)) {
    parts.push_back(part.kind == ReplyPart::Kind::kThought
                        ? "(" + part.text + ")"
                        : part.name + part.text);
  }
  return absl::StrJoin(parts, "|");
}

Pieces BytesOf(absl::string_view text) {
  Pieces pieces;
  pieces.reserve(text.size());
  for (size_t i = 0; i < text.size(); ++i) pieces.push_back(text.substr(i, 1));
  return pieces;
}

void ExpectParsed(const ReplyRules& rules, absl::string_view answer,
                  const std::string& want, bool ended = true) {
  SCOPED_TRACE(answer);
  EXPECT_EQ(Parsed(rules, {answer}, ended), want);
  EXPECT_EQ(Parsed(rules, BytesOf(answer), ended), want);
}

std::string Parameter(absl::string_view name, absl::string_view value) {
  return absl::StrCat("<parameter=", name, ">\n", value, "\n</parameter>\n");
}

std::string XmlCall(absl::string_view name, absl::string_view body = "") {
  return absl::StrCat("<tool_call>\n<function=", name, ">\n", body,
                      "</function>\n</tool_call>");
}

TEST(ReplyParserTest, SetsTheThoughtApart) {
  const struct {
    Thought thought;
    const char *answer, *want;
  } kCases[] = {
      {Thought::kOpened, "a b\n</think>\n\nc", "(a b)|c"},
      {Thought::kOpened, "<think>\na</think>b", "(a)|b"},
      {Thought::kOpened, "\n</think>\n\n    code\n", "    code\n"},
      {Thought::kOpened, "a </thin b", "(a </thin b)"},
      {Thought::kOpened, "a</think>Write </think>.", "(a)|Write </think>."},
      {Thought::kResumed, " so\n</think>\n\nc", "( so)|c"},
      {Thought::kMayOpen, "\n<think>\na\n</think>\n\nb", "(a)|b"},
      {Thought::kMayOpen, " a <think>b</think>", " a <think>b</think>"},
      {Thought::kClosed, "</think>\n\na", "a"},
      {Thought::kNever, "<think>a</think>b", "<think>a</think>b"},
  };
  for (const auto& c : kCases) {
    ExpectParsed({.thought = c.thought}, c.answer, c.want);
    ExpectParsed(RulesWith(c.thought), c.answer, c.want);
  }
  ExpectParsed({.thought = Thought::kOpened, .thoughts_in_text = true},
               "a\n</think>\n\nb", "<think>\na\n</think>\n\nb");
}

TEST(ReplyParserTest, ReadsCallsAsModelsWriteThem) {
  const std::string n = Parameter("n", "1");
  const std::string call = XmlCall("f", n);
  const std::pair<std::string, const char*> cases[] = {
      {call, R"(f{"n":1})"},
      {"Now.\n\n" + call + "\n" + XmlCall("g") + "\n", R"(Now.|f{"n":1}|g{})"},
      {call + "\nDone.", R"(f{"n":1}|Done.)"},
      {XmlCall("f", n + Parameter("s", "x")), R"(f{"n":1,"s":"x"})"},
      {XmlCall("f", n + "</parameter>\n"), R"(f{"n":1})"},
      {XmlCall("f", "<parameter=s>\nx\n" + n), R"(f{"s":"x","n":1})"},
      {XmlCall("f", "<parameter=n>\n1\n"), R"(f{"n":1})"},
      {XmlCall("f", "<parameter=s>\nx\n</s>\n<parameter=n>1</n>"),
       R"(f{"s":"x","n":1})"},
      {XmlCall("f", "<parameter=s>\n<s>x</s>\n"), R"(f{"s":"<s>x</s>"})"},
      {XmlCall("f", "<parameter=n>1</parameter>"), R"(f{"n":1})"},
      {XmlCall("unknown", n), R"(unknown{"n":1})"},
      {"<function=f>\n" + n + "</function>\n</tool_call>", R"(f{"n":1})"},
      {"<tool_call>\n<function=f>\n" + n, R"(f{"n":1})"},
      {"<tool_call>\n" + call, R"(f{"n":1})"},
      {R"(<function=f>{"n": 1}</function>)", R"(f{"n":1})"},
      {R"(<tool_call>{"arguments": {"n": 1}, "name": "f"}</tool_call>)",
       R"(f{"n":1})"},
      {R"(<tool_call>{"function": {"name": "f"}, "arguments": {"n": 1}})",
       R"(f{"n":1})"},
      {R"(<tool_call>{"type": "function", "name": "f", "n": 1})",
       R"(f{"n":1})"},
      {R"(<tool_call>{"name": "f", "arguments": "{\"n\": 1}"})", R"(f{"n":1})"},
      {R"(<tool_call>{"name": "f", "arguments": {"n": 1}</tool_call>)",
       R"(f{"n":1})"},
      {R"(<tool_call>{{"name": "g", "arguments": {}}}</tool_call>)", "g{}"},
      {R"(<tool_call>[{"name": "g"}, {"name": "g"}]</tool_call>)", "g{}|g{}"},
      {"<tool_call>```json\n{'name': 'g', 'arguments': {'a': True,}}\n```",
       R"(g{"a":true})"},
      {R"(<tool_call>{"name": "f", "arguments": {"s": 7, "n": "7"}})",
       R"(f{"s":"7","n":7})"},
      {"<tool_call>{\"name\": \"f\", \"arguments\": {\"s\": \"</tool_call>\n"
       R"(\ud83d\ude00\ud83d\d"}}</tool_call>)",
       "f{\"s\":\"</tool_call>\\n😀\uFFFD\\\\d\"}"},
  };
  for (const auto& [answer, want] : cases) {
    ExpectParsed(RulesWith(Thought::kNever), answer, want);
  }
}

TEST(ReplyParserTest, LeavesWhatIsNoCallAsText) {
  for (const char* answer :
       {"a < b <tool", "Write <tool_call> and then the name.", "  two  \n",
        "<function=other>\n</function>", "It begins with <function=f>",
        "Llama writes <|python_tag|> first.",
        R"({"name": "f", "arguments": {}})", "<tool_call>{\"name\": 5}",
        "<tool_call>\n<function=f>\n<parameter=s>\nnever ends"}) {
    ExpectParsed(RulesWith(Thought::kNever), answer, answer);
  }
  ExpectParsed({}, XmlCall("g"), XmlCall("g"));
}

TEST(ReplyParserTest, ReadsLlamasBareCalls) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"name": "f", "parameters": {"n": "1"}})", R"(f{"n":1})"},
      {R"(<|python_tag|>{"type": "function", "name": "g", "parameters": {}})",
       "g{}"},
      {R"({"name": "g", "parameters": {}}; {"name": "g", "parameters": {}})",
       "g{}|g{}"},
      {R"({"type": "function", "name": "g"})", "g{}"},
      {R"({"name": "Ada", "age": 36})", R"({"name": "Ada", "age": 36})"},
      {"<|python_tag|>print(1)", "print(1)"},
  };
  for (const auto& [answer, want] : cases) {
    ExpectParsed(RulesWith(Thought::kNever, CallForm::kBare), answer, want);
  }
}

TEST(ReplyParserTest, TakesACallInAThoughtOnlyIfNoAnswerFollows) {
  const ReplyRules rules = RulesWith(Thought::kOpened);
  const std::string call = XmlCall("g");
  ExpectParsed(rules, "Hm.\n\n" + call + "\n" + call, "(Hm.)|g{}|g{}");
  ExpectParsed(rules, "Hm.\n" + call + "\n</think>\n", "(Hm.)|g{}");
  ExpectParsed(rules, call + "?\n</think>\n\nNo.", "(" + call + "?)|No.");
  ExpectParsed(rules, call + "</think>" + call, "(" + call + ")|g{}");
}

TEST(ReplyParserTest, ACallThatTheThoughtsEndBreaksOffTakesNothingAfterIt) {
  const ReplyRules rules = RulesWith(Thought::kOpened);
  const std::string call = XmlCall("f", Parameter("s", "real"));
  for (const std::string& draft :
       {XmlCall("f", Parameter("s", "draft") + Parameter("n", "1")),
        std::string(R"(<tool_call>{"name": "f", "arguments": {"s": "x"}})")}) {
    for (size_t size = 1; size <= draft.size(); ++size) {
      const std::string thought = draft.substr(0, size);
      if (absl::ascii_isspace(thought.back())) continue;
      ExpectParsed(rules, absl::StrCat(thought, "\n</think>\n\nSo.\n", call),
                   "(" + thought + R"()|So.|f{"s":"real"})");
    }
  }
  ExpectParsed(rules, XmlCall("f", Parameter("s", "a '</think>'")),
               R"(f{"s":"a '</think>'"})");

  ReplyParser parser(rules);
  const std::vector<ReplyPart> parts =
      parser.Push("<tool_call><function=f><parameter=s>a\n</think>\n\nSo.");
  ASSERT_FALSE(parts.empty());
  EXPECT_EQ(parts.back().text, "So.");
}

TEST(ReplyParserTest, NeverGivesHalfACall) {
  const std::string want = R"(So.|f{"s":"}","n":12})";
  for (const std::string& call :
       {XmlCall("f", Parameter("s", "}") + Parameter("n", "12")),
        std::string(
            R"(<tool_call>{"name":"f","arguments":{"s":"}","n":12}})")}) {
    const std::string answer = "So.\n" + call;
    for (size_t size = answer.find('>') + 1; size <= answer.size(); ++size) {
      const std::string got = Parsed(RulesWith(Thought::kNever),
                                     {answer.substr(0, size)}, /*ended=*/false);
      EXPECT_TRUE(got == "So." || got == want) << size << ": " << got;
    }
    ExpectParsed(RulesWith(Thought::kNever), answer + "\n<tool_c", want,
                 /*ended=*/false);
  }
}

TEST(ReplyParserTest, KeepsAValueToTheByte) {
  for (const std::string& value : std::vector<std::string>{
           "", "\n", "  a\n\n\tb \n", "a &amp; <b>c</b> \\n \"", "a\r",
           "x</parameter>y", "</parameter>\nmore", "</tool_call>", "</think>",
           "<a>\n</a>", "x\n</s>", XmlCall("f", Parameter("n", "1"))}) {
    const LooseJson text = {.type = LooseJson::kString, .text = value};
    ExpectParsed(RulesWith(Thought::kNever),
                 XmlCall("f", Parameter("s", value)),
                 "f{\"s\":" + text.Dump() + "}");
  }
}

TEST(ReplyParserTest, StreamsWhatIsCertain) {
  const ReplyRules rules = RulesWith(Thought::kOpened);
  ReplyParser parser(rules);
  const std::pair<std::string, std::string> steps[] = {
      {"One ", "One"},
      {"two</th", " two"},
      {"ink>\n\nA <", "A"},
      {" B\n<tool_", " < B"},
      {XmlCall("f", Parameter("s", std::string(9000, 'x'))).substr(6), ""},
      {"\nC", R"({"s":")" + std::string(9000, 'x') + "\"}\nC"},
  };
  for (const auto& [bytes, want] : steps) {
    std::string got;
    for (const ReplyPart& part : parser.Push(bytes)) got += part.text;
    EXPECT_EQ(got, want);
  }
}

TEST(ReplyParserTest, StopsAfterTheOnlyCallAllowed) {
  ReplyRules rules = RulesWith(Thought::kNever);
  rules.parallel_calls = false;
  ExpectParsed(rules, XmlCall("g") + XmlCall("f") + "more", "g{}");
}

TEST(ReplyParserTest, ParsesAlikeHoweverTheAnswerIsCut) {
  const std::vector<std::string> words = {"<think>",
                                          "</think>",
                                          "\n</think>",
                                          "<function=f><parameter=s>",
                                          "<tool_call>",
                                          "</tool_call>",
                                          "<function=f>",
                                          "</function>",
                                          "<parameter=s>",
                                          "<parameter=n>",
                                          "</parameter>",
                                          "</s>",
                                          "<|python_tag|>",
                                          R"({"name": "f", "arguments": )",
                                          R"({"n": 1})",
                                          "{",
                                          "}",
                                          "[",
                                          "]",
                                          "\"",
                                          "\\",
                                          "\\u00",
                                          ",",
                                          "<",
                                          "</",
                                          ">",
                                          "\n",
                                          "\n\n",
                                          " ",
                                          "007",
                                          "北",
                                          "```",
                                          XmlCall("g"),
                                          Parameter("s", "x"),
                                          std::string(300, 'y')};
  std::mt19937 random(3);
  int calls = 0;
  for (int round = 0; round < 4000; ++round) {
    ReplyRules rules = RulesWith(static_cast<Thought>(random() % 5),
                                 static_cast<CallForm>(random() % 3));
    rules.parallel_calls = random() % 4 != 0;
    rules.thoughts_in_text = random() % 4 == 0;
    const bool ended = random() % 2 == 0;
    std::string answer;
    for (size_t i = random() % 14; i > 0; --i) {
      answer += words[random() % words.size()];
    }
    Pieces pieces;
    for (absl::string_view rest = answer; !rest.empty();
         rest.remove_prefix(pieces.back().size())) {
      pieces.push_back(rest.substr(0, 1 + random() % (1 + round % 20)));
    }
    ASSERT_EQ(Parsed(rules, pieces, ended), Parsed(rules, {answer}, ended))
        << answer;
    for (const ReplyPart& part : ParseReply(rules, pieces, ended)) {
      if (part.kind != ReplyPart::Kind::kCall) continue;
      ++calls;
      const std::optional<LooseJson> arguments = ParseLooseJson(part.text);
      ASSERT_TRUE(arguments && arguments->type == LooseJson::kObject) << answer;
      ASSERT_EQ(arguments->Dump(), part.text);
    }
  }
  EXPECT_GT(calls, 300);
}

TEST(ToolTest, TheSchemaDecidesAnArgumentsType) {
  const struct {
    const char *schema, *text, *want;
  } kCases[] = {
      {R"({"type": "string"})", "007", R"("007")"},
      {R"({"type": "string"})", R"({"a": 1})", R"("{\"a\": 1}")"},
      {R"({"type": "string"})", "null", R"("null")"},
      {R"({"type": "integer"})", " +007.0", "7"},
      {R"({"type": "integer"})", "12345678901234567890",
       "12345678901234567890"},
      {R"({"type": "integer"})", "many", R"("many")"},
      {R"({"type": "number"})", "1.50", "1.50"},
      {R"({"type": "number"})", "1e999", R"("1e999")"},
      {R"({"type": "boolean"})", "True", "true"},
      {R"({"type": "array"})", "['a', None]", R"(["a",null])"},
      {R"({"type": ["string", "null"]})", "null", "null"},
      {R"({"type": ["string", "null"]})", "true", R"("true")"},
      {R"({"type": ["string", "integer"]})", "007", R"("007")"},
      {R"({"type": ["string", "integer"]})", "7", "7"},
      {R"({"anyOf": [{"type": "array"}, {"type": "null"}]})", "[4]", "[4]"},
      {R"({"oneOf": [{"const": "1"}, {"type": "integer"}]})", "1", R"("1")"},
      {R"({"enum": ["1", "2"]})", "2", R"("2")"},
      {R"({"enum": [1, 2]})", "2", "2"},
      {R"({"allOf": [{"$ref": "#/$defs/id"}]})", "5", R"("5")"},
      {R"({"$ref": "#/%24defs/id"})", "5", R"("5")"},
      {R"({"type": "string", "nullable": true})", "null", "null"},
      {R"({"$ref": "#/properties/p"})", "5", "5"},
      {R"({"$ref": "#/nowhere"})", "05", R"("05")"},
      {"true", "[1]", "[1]"},
  };
  for (const auto& c : kCases) {
    const Tool tool = Tool::FromSchema(
        "f", absl::StrCat(R"({"$defs": {"id": {"type": "string"}},)",
                          R"("properties": {"p": )", c.schema, "}}"));
    EXPECT_EQ(tool.RangeOf("p").Interpret(c.text).Dump(), c.want) << c.schema;
  }
}

TEST(ToolTest, FollowsReferencesThatFanOutOnlySoFar) {
  const std::vector<std::string> many(30, R"({"$ref": "#"})");
  const Tool tool = Tool::FromSchema(
      "f", absl::StrCat(R"({"properties": {"p": {"type": "string"}},)",
                        R"("anyOf": [)", absl::StrJoin(many, ","), "]}"));
  EXPECT_EQ(tool.RangeOf("p").types, LooseJson::kString);
}

// Every byte, the tags as control tokens, and tokens that reach across a tag.
class TagTokenizer final : public Tokenizer {
 public:
  TagTokenizer() {
    for (int byte = 0; byte < 256; ++byte) pieces_.emplace_back(1, byte);
    pieces_.insert(pieces_.end(), {">{", ">x", "\n\n", "<think>", "</think>",
                                   "<tool_call>", "</tool_call>", "$"});
  }

  std::vector<int32_t> Encode(const PromptText& text) const override {
    std::vector<int32_t> tokens;
    for (absl::string_view rest = text.bytes; !rest.empty();
         rest.remove_prefix(Piece(tokens.back()).size())) {
      int32_t token = kEnd;
      while (!absl::StartsWith(rest, Piece(token))) --token;
      tokens.push_back(token);
    }
    return tokens;
  }
  absl::string_view Piece(int32_t token) const override {
    return pieces_.at(token);
  }
  int size() const override { return kEnd + 1; }
  bool IsControl(int32_t token) const override { return token > 258; }
  absl::Span<const int32_t> end_tokens() const override { return {&kEnd, 1}; }
  std::optional<int32_t> bos() const override { return {}; }
  std::optional<int32_t> eos() const override { return kEnd; }
  bool wants_bos() const override { return false; }
  bool wants_eos() const override { return false; }
  std::optional<InfillTokens> infill_tokens() const override { return {}; }

 private:
  static constexpr int32_t kEnd = 263;
  std::vector<std::string> pieces_;
};

class ReplyConstraintTest : public testing::Test {
 protected:
  // `answer` has "$" for the end, and "|" where a token ends. The result has
  // "^" in place of the first token that is not allowed, and of all after it.
  std::string Follow(const ReplyRules& rules, const std::string& schema,
                     const std::string& answer) {
    const std::shared_ptr<TokenConstraint> constraint =
        maker_.Make(rules, "", schema).value();
    const std::shared_ptr<TokenConstraint> drafted =
        maker_.Make(rules, "", schema).value();
    std::string text;
    std::vector<int32_t> drafts;
    for (const int32_t token : tokenizer_.Encode(PromptText::Markup(answer))) {
      if (token != '|') {
        const std::shared_ptr<const TokenMask> mask = constraint->Allowed({});
        const std::shared_ptr<const TokenMask> ahead = drafted->Allowed(drafts);
        EXPECT_TRUE(mask && ahead ? *mask == *ahead : mask == ahead) << text;
        if (mask && !Allows(*mask, token)) return text + "^";
        constraint->Accept(token);
        drafts.push_back(token);
      }
      absl::StrAppend(&text, tokenizer_.Piece(token));
    }
    return text;
  }

  // Each case is an answer with "^" before the token that is to be refused.
  void Expect(const ReplyRules& rules, const std::string& schema,
              const std::vector<std::string>& cases) {
    for (std::string answer : cases) {
      const size_t at = answer.find('^');
      const std::string want =
          answer.substr(0, at == answer.npos ? at : at + 1);
      if (at != answer.npos) answer.erase(at, 1);
      EXPECT_EQ(Follow(rules, schema, answer), want);
    }
  }

  TagTokenizer tokenizer_;
  ConstraintMaker maker_{tokenizer_};
};

TEST_F(ReplyConstraintTest, ASchemaBindsOnlyWhatFollowsTheThought) {
  const std::string schema = R"({"type": "object"})";
  Expect({.thought = Thought::kOpened}, schema,
         {"any\n</think>\n\n{}$", "a</th|ink>{}$", "a^$", "a</think>^b",
          "a</th|ink^>x", "a >x</think>|{^$", "</think>\n\n\n\n^\n"});
  Expect({.thought = Thought::kMayOpen}, schema,
         {"{}$", "<think>a</think>|{}$", "<th|ink>a^$", "^a", "<t^a"});
  Expect({.thought = Thought::kClosed}, schema, {"{}$", "^<think>"});
  Expect({.written = R"({"a": )"}, schema, {"1}$"});
  Expect(RulesWith(Thought::kNever), schema, {"{}$", XmlCall("g") + "$", "^a"});
}

TEST_F(ReplyConstraintTest, ClosesAThoughtWhoseBudgetIsSpent) {
  Expect({.thought = Thought::kOpened, .thought_budget = 2}, "",
         {"ab^c", "ab\n</think>free$", "a</think>free$", "a北^b"});
  Expect({.thought = Thought::kMayOpen, .thought_budget = 0}, "",
         {"no thought$", "<think>^a", "<think>\n</think>\n\na$"});
  Expect({.thought = Thought::kOpened, .thought_budget = 1}, R"({"const": 1})",
         {"a\n</think>\n\n1$", "a\n</think>^2"});
  EXPECT_EQ(maker_.Make(RulesWith(Thought::kOpened), "", "").value(), nullptr);
}

TEST_F(ReplyConstraintTest, ForcesACallInTheModelsForm) {
  ReplyRules rules = RulesWith(Thought::kOpened);
  rules.call_required = true;
  const std::string f =
      XmlCall("f", Parameter("s", "<a>") + Parameter("n", "1"));
  Expect(rules, "",
         {"a</think>\n\n" + f + "\n" + XmlCall("g") + "$", "a\n" + f + "$",
          "a^$", "</think>^No", "<tool_call>\n<function=^h",
          "<tool_call>\n<function=f>\n<^/function>",
          "<tool_call>\n<function=f>\n<parameter=n>\n^x"});
  rules.required_tool = "f";
  Expect(rules, "", {f + "^\n", "<tool_call>\n<function=^g"});
  rules.thought = Thought::kNever;
  rules.form = CallForm::kJson;
  const std::string start = "<tool_call>\n{\"name\": \"f\", \"arguments\": {";
  Expect(rules, "", {start + "\"n\": 1}}\n</tool_call>$", start + "^}"});
  rules.form = CallForm::kBare;
  Expect(rules, "", {R"({"name": "f", "parameters": {"n": 1}}$)", "^<"});
}

TEST_F(ReplyConstraintTest, NoToolsSchemaBlocksARequest) {
  for (const char* schema :
       {R"({"properties": {"p": {"type": "nonsense"}}})",
        R"({"properties": {"p": {"type": "string", "pattern": "(?<=a)["}}})",
        R"({"properties": {"p": false}, "required": ["p"]})",
        R"({"properties": {"p": {"$ref": "#/properties/p"}}})",
        R"({"properties": 5, "required": "p"})", "[]"}) {
    for (const CallForm form : {CallForm::kJson, CallForm::kXml}) {
      const ReplyRules rules = {.tools = {Tool::FromSchema("a \"b\"", schema)},
                                .form = form,
                                .call_required = true};
      EXPECT_EQ(Follow(rules, "", "<tool_call>\n"), "<tool_call>\n") << schema;
    }
  }
}

}  // namespace
}  // namespace motley
