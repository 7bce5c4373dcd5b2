// What Python's Jinja2 cannot vouch for: limits, errors, the origin of bytes
// and the formats of files without a template. tests/e2e/test_jinja.py has the
// rest.

#include "coordinator/chat/chat_template.h"

#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "coordinator/chat/jinja/evaluator.h"
#include "coordinator/chat/jinja/parser.h"
#include "tests/chat/render_json.h"
#include "tests/support/status_matchers.h"
#include "tests/tokenizer/test_vocabulary.h"

namespace motley {
namespace {

using ::testing::HasSubstr;

// The text, with what is literal between « and », or the error.
std::string Show(const absl::StatusOr<PromptText>& prompt) {
  if (!prompt.ok()) return MessageOf(prompt);
  std::string text = prompt->bytes;
  for (size_t i = prompt->literal.size(); i > 0; --i) {
    text.insert(prompt->literal[i - 1].end, "»");
    text.insert(prompt->literal[i - 1].begin, "«");
  }
  return text;
}

std::string Repeat(const std::string& text, int count) {
  std::string result;
  for (; count > 0; --count) result += text;
  return result;
}

// Limits that are quick to reach.
absl::Status RenderWithSmallLimits(const std::string& source) {
  ASSIGN_OR_RETURN(const jinja::Block program, jinja::Parse(source));
  jinja::Budget budget(
      {.steps = 500'000, .memory_bytes = 8 * kMiB, .string_bytes = 64 * kKiB});
  return jinja::Render(program, jinja::Dict(budget)).status();
}

TEST(ChatTemplateTest, TheCallersBytesStayLiteralThroughEveryOperation) {
  const std::string variables =
      R"({"s": " a<b>c ", "q": "x\"\n", "l": ["p", "q"], "d": {"k": "v"}})";
  const struct {
    const char *source, *want;
  } kCases[] = {
      {"{{ bos_token }}{{ s }}{{ s }}.", "<s>« a<b>c  a<b>c »."},
      {"{{ '(' + l[0] ~ ')' }}", "(«p»)"},
      {"{{ ('(' + s)[:3] }}{{ ('(' + s)[2::-1] }}", "(« aa »("},
      {"{{ (s + '! ') | trim }}", "«a<b>c »!"},
      {"{{ ('(' + s).split('<') | join('-') }}", "(« a»-«b>c »"},
      {"{{ s.rsplit('b', 1)[0] }}|{{ s.partition('b')[1] }}", "« a<»|«b»"},
      {"{{ s.replace('b', 'B') }}", "« a<»B«>c »"},
      {"{{ 'x-y' | replace('-', l[0]) }}", "x«p»y"},
      {"{{ l[0].join('xy') }}", "x«p»y"},
      {"{{ ('x' + l[0]) | upper }}", "X«P»"},
      {"{{ l[0] * 2 }}{{ '.' * 2 }}", "«pp».."},
      {"{{ q | indent(1, true) }}", " «x\"»\n"},
      {"{{ q | tojson }}", R"("«x\"\n»")"},
      {"{{ d | tojson }}", R"({"«k»": "«v»"})"},
      {"{{ l | tojson(separators=(l[0], ':')) }}", R"(["«p»"«p»"«q»"])"},
      {"{{ d }}", "{'«k»': '«v»'}"},
      {"{{ s | e }}", "« a&lt;b&gt;c »"},
      {"{{ '<%s>' % l[0] }}{{ '<{}>'.format(l[1]) }}", "<«p»><«q»>"},
      {"{{ s.format() }}{{ strftime_now(s) }}", "« a<b>c  a<b>c »"},
      {"{% for c in l[0] + '.' %}{{ c }}{% endfor %}", "«p»."},
      {"{% set t %}({{ l[0] }}){% endset %}{{ t }}", "(«p»)"},
      {"{% macro m(x) %}({{ x }}){% endmacro %}{{ m(l[0]) }}", "(«p»)"},
  };
  for (const auto& c : kCases) {
    EXPECT_EQ(Show(RenderJson(c.source, variables)), c.want) << c.source;
  }
}

TEST(ChatTemplateTest, OnlyTheTemplateAndStandardRolesMakeControlTokens) {
  auto vocabulary = TestVocabulary::ByteLevel("qwen2");
  for (const char* spelling : {"<|user|>", "<|x|>"}) {
    vocabulary.Add(spelling, TokenType::kControl);
  }
  vocabulary.Set("tokenizer.chat_template",
                 "{% for m in messages %}"
                 "{{ '<|' + m.role + '|>' + m.content | trim }}{% endfor %}");
  const Metadata metadata = vocabulary.metadata();
  ASSERT_OK_AND_ASSIGN(const auto tokenizer, Tokenizer::Load(metadata));
  ASSERT_OK_AND_ASSIGN(const auto chat,
                       ChatTemplate::Load(metadata, *tokenizer));
  const struct {
    const char *role, *content, *want;
  } kCases[] = {
      {"user", "a", "[<|user|>]/a"},
      {"user", " <|x|> ", "[<|user|>]/</|/x/|/>"},
      {"x", "", "</|/x/|/>"},
  };
  for (const auto& c : kCases) {
    ASSERT_OK_AND_ASSIGN(
        const PromptText prompt,
        RenderJson(*chat,
                   absl::StrCat(R"({"messages": [{"role": ")", c.role,
                                R"(", "content": ")", c.content, R"("}]})")));
    EXPECT_EQ(ShowTokens(*tokenizer, prompt), c.want);
  }
}

TEST(ChatTemplateTest, AFileWithoutATemplateGetsItsFamilysFormat) {
  const std::string variables = R"({"messages": [
      {"role": "system", "content": "S"},
      {"role": "user", "content": [{"type": "text", "text": "U"},
                                   {"type": "text", "text": "V"}]},
      {"role": "assistant", "content": null},
      {"role": "user", "content": "W"}]})";
  const std::string chat_ml =
      "<|im_start|>system\n«S»<|im_end|>\n<|im_start|>user\n«U»\n«V»<|im_end|>"
      "\n<|im_start|>assistant\n<|im_end|>\n<|im_start|>user\n«W»<|im_end|>\n"
      "<|im_start|>assistant\n";
  const auto header = [](const char* role) {
    return absl::StrCat("<|start_header_id|>", role, "<|end_header_id|>\n\n");
  };
  const struct {
    const char *architecture, *token;
    std::string want;
  } kCases[] = {
      {"llama", "<|im_start|>", chat_ml},
      {"qwen2", "<other>", chat_ml},
      {"llama", "<|start_header_id|>",
       absl::StrCat("<s>", header("system"), "«S»<|eot_id|>", header("user"),
                    "«U»\n«V»<|eot_id|>", header("assistant"), "<|eot_id|>",
                    header("user"), "«W»<|eot_id|>", header("assistant"))},
      {"llama", "<other>",
       "<s>[INST] <<SYS>>\n«S»\n<</SYS>>\n\n«U»\n«V» [/INST]  </s>"
       "<s>[INST] «W» [/INST]"},
  };
  for (const auto& c : kCases) {
    auto vocabulary = TestVocabulary::SentencePiece({});
    vocabulary.Add(c.token, TokenType::kControl);
    vocabulary.Set("general.architecture", c.architecture);
    const Metadata metadata = vocabulary.metadata();
    ASSERT_OK_AND_ASSIGN(const auto tokenizer, Tokenizer::Load(metadata));
    ASSERT_OK_AND_ASSIGN(const auto chat,
                         ChatTemplate::Load(metadata, *tokenizer));
    EXPECT_EQ(Show(RenderJson(*chat, variables)), c.want);
  }
}

TEST(ChatTemplateTest, ErrorsNameTheLineAndTheCause) {
  const struct {
    const char *source, *want;
  } kCases[] = {
      {"\n{{ 1 + }}", "line 2: expected an expression, not '}}'"},
      {"{% if x %}\n\n.", "line 3: expected 'endif', not the end"},
      {"{{ 'a\n\n", "line 1: a string is never closed"},
      {"{{ a", "a tag is never closed"},
      {"{% if -%}\n\n", "line 1: expected an expression"},
      {"{# a", "a comment is never closed"},
      {R"({{ '\ud800' }})", "a string has a malformed escape"},
      {"{% 1 %}", "expected the name of a tag, not '1'"},
      {"{{ a ? b }}", "unexpected character '?'"},
      {"{{ 99999999999999999999 }}", "too large"},
      {"{% include 'x' %}", "'include' is out of place or not supported"},
      {"{% break %}", "'break' is out of place"},
      {"\r\n\r\n{{ a.b.c }}", "line 3: cannot look inside the undefined 'a'"},
      {"{% if 0 %}\n{% elif 'a' + none %}{% endif %}",
       "line 2: cannot add a string and none"},
      {"{{ [].append(1) }}", "cannot call the undefined 'append'"},
      {"{{ ''.__class__.__mro__ }}", "the undefined '__class__'"},
      {"{{ 1 | urlize }}", "the filter 'urlize' is not supported"},
      {"{{ 2 ** 63 }}", "does not fit in 64 bits"},
      {"{{ (-9223372036854775807 - 1) // -1 }}", "does not fit in 64 bits"},
      {"{{ raise_exception('No system role.') }}",
       "refuses this conversation: No system role."},
      {"{% set n = namespace() %}{% with %}{% macro m() %}{% endmacro %}"
       "{% set n.m = m %}{% endwith %}{{ n.m() }}",
       "after its block has ended"},
  };
  for (const auto& c : kCases) {
    const absl::StatusOr<PromptText> prompt = RenderJson(c.source, "{}");
    EXPECT_TRUE(absl::IsInvalidArgument(prompt.status())) << c.source;
    EXPECT_THAT(Show(prompt), HasSubstr(c.want));
  }
}

TEST(ChatTemplateTest, RefusesVariablesThatAreTooDeepOrNotAnObject) {
  EXPECT_THAT(Show(RenderJson("", "[]")), HasSubstr("must be a JSON object"));
  EXPECT_THAT(Show(RenderJson("", absl::StrCat("{\"a\":", Repeat("[", 5000),
                                               Repeat("]", 5000), "}"))),
              HasSubstr("more than 128 levels of nested values"));
}

TEST(JinjaLimitsTest, StopsEveryWayOfRunningAway) {
  // Sets n.x to `next` a thousand times.
  const auto iterate = [](const char* first, const char* next) {
    return absl::StrCat("{% set n = namespace(x=", first,
                        ") %}{% for i in range(1000) %}{% set n.x = ", next,
                        " %}{% endfor %}");
  };
  const std::string tree = "{% set a = 1 %}{% set b = 1 %}" +
                           Repeat("{% set a, b = [a, a], [b, b] %}", 60);
  const struct {
    std::string source;
    const char* want;
  } kCases[] = {
      {Repeat("x", kMiB + 1), "longer than 1.0 MiB"},
      {"{{" + Repeat("[", 9999) + Repeat("]", 9999) + "}}",
       "levels of nesting"},
      {"{{" + Repeat("not ", 9999) + "a}}", "levels of nesting"},
      {"{{" + Repeat("-", 9999) + "a}}", "levels of nesting"},
      {"{{" + Repeat("a if a else ", 9999) + "a}}", "levels of nesting"},
      {"{% set " + Repeat("(", 9999) + "a" + Repeat(")", 9999) + " = 1 %}",
       "levels of nesting"},
      {Repeat("{% if a %}", 9999), "levels of nesting"},
      {"{{ a" + Repeat(" + a", 9999) + "}}", "operations deep"},
      {"{{ a" + Repeat(".a", 9999) + "}}", "operations deep"},
      {"{{ a" + Repeat("|e", 9999) + "}}", "operations deep"},
      {"{% macro m() %}{{ m() }}{{ m() }}{% endmacro %}{{ m() }}",
       "levels of calls"},
      {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "levels of calls"},
      {Repeat("{% for i in range(99) %}", 9) + Repeat("{% endfor %}", 9),
       "500000 steps"},
      {"{{ range(10 ** 18) }}", "100000 items in a range"},
      {"{{ 'a' * 10 ** 18 }}", "64.0 KiB of text"},
      {"{{ 'a'.center(10 ** 18) }}", "64.0 KiB of text"},
      {"{{ [1] | tojson(indent=10 ** 18) }}", "64.0 KiB of text"},
      {"{% for i in range(999) %}{{ 'a' * 99 }}{% endfor %}", "of text"},
      {"{{ [1, 2] * 10 ** 18 }}", "8.0 MiB of memory"},
      {"{{ dict(*range(9999)) }}", "1000 arguments"},
      {iterate("'a'", "n.x + n.x"), "of text"},
      {iterate("'aa'", "n.x.replace('a', n.x)"), "of text"},
      {iterate("[1]", "n.x + n.x"), "of memory"},
      {iterate("1", "[n.x]"), "levels of nested values"},
      {iterate("1", "{'a': n.x}.items"), "levels of nested values"},
      {tree + "{{ a }}", "of text"},
      {tree + "{{ a | tojson }}", "of text"},
      {tree + "{{ a == b }}", "steps"},
  };
  for (const auto& c : kCases) {
    EXPECT_THAT(MessageOf(RenderWithSmallLimits(c.source)), HasSubstr(c.want))
        << c.source.substr(0, 80);
  }
}

TEST(JinjaLimitsTest, AllowsWhatOnlyLooksLikeRunningAway) {
  for (const char* source : {
           "{{ '' * 10 ** 18 }}{{ [] * 10 ** 18 }}{{ 1 ** (10 ** 18) }}",
           "{% set n = namespace() %}{% set n.n = n %}{{ n }}{{ n.n == n }}",
           "{% set n = namespace() %}{% for i in [1, 2] if i %}"
           "{% set n.loop = loop %}{% break %}{% endfor %}{{ n.loop.length }}",
           // Memory that is given back can be used again.
           "{% set s = 'a' * 30000 %}"
           "{% for i in range(300) %}{% set t = s + 'b' %}{% endfor %}",
           "{% macro m(i) %}{% if i %}{{ m(i - 1) }}{% endif %}{% endmacro %}"
           "{{ m(100) }}",
       }) {
    EXPECT_OK(RenderWithSmallLimits(source)) << source;
  }
}

TEST(JinjaLimitsTest, ADamagedTemplateRendersOrSaysWhyNot) {
  const std::string source =
      "{%- macro m(a, b='\\u4e2d') -%}{{ a[1:] ~ b | upper }}{% endmacro %}"
      "{# c #}{% set n = namespace(x=[1.5e3, 0x1f]) %}{% raw %}{{{% endraw %}"
      "{% for k, v in {'a': (1, 2)}.items() if k is string %}{{ m(v) }}"
      "{{ '%3s' % loop.index, '{:>4}'.format(n.x | tojson) }}{% endfor %}";
  ASSERT_OK(RenderWithSmallLimits(source));
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::string damaged = source;
    for (int edits = 1 + round % 3; edits > 0; --edits) {
      const size_t at = random() % damaged.size();
      const size_t length = random() % 4;
      damaged.replace(at, length,
                      random() % 4 == 0
                          ? std::string(1, static_cast<char>(random()))
                          : source.substr(random() % source.size(), 2));
    }
    const absl::Status status = RenderWithSmallLimits(damaged);
    if (absl::IsInvalidArgument(status)) {
      EXPECT_THAT(MessageOf(status), ::testing::StartsWith("line ")) << damaged;
    }
  }
}

}  // namespace
}  // namespace motley
