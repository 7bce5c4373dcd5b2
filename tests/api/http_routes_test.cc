#include "coordinator/api/http_routes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/api/fakes.h"

namespace motley {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr char kChat[] = "/v1/chat/completions";
constexpr float kBan = -std::numeric_limits<float>::infinity();

struct Reply final : HttpResponder {
  void Send(int code, absl::string_view /*type*/,
            absl::string_view text) override {
    status = code;
    body = std::string(text);
  }
  void BeginStream(absl::string_view /*type*/) override { status = 200; }
  void Stream(absl::string_view bytes) override {
    absl::StrAppend(&body, bytes);
  }
  bool Abandoned() override { return abandoned; }

  Json json() const { return Json::parse(body); }

  // [DONE] comes back as a string.
  std::vector<Json> events() const {
    std::vector<Json> list;
    for (absl::string_view event :
         absl::StrSplit(body, "\n\n", absl::SkipEmpty())) {
      EXPECT_TRUE(absl::ConsumePrefix(&event, "data: "));
      list.push_back(event == "[DONE]" ? Json("[DONE]")
                                       : Json::parse(std::string(event)));
    }
    return list;
  }

  bool abandoned = false;
  int status = 0;
  std::string body;
};

Reply Post(const FakeService& fake, const char* path, std::string body,
           Reply reply = {}) {
  HttpRoutes(fake.models).Handle({"POST", path, std::move(body)}, reply);
  return reply;
}

// A body that both /completion and the chat route take.
std::string BodyWith(absl::string_view fields) {
  return absl::StrCat(
      R"({"prompt": "p", "messages": [{"role": "user", "content": "p"}])",
      fields.empty() ? "" : ", ", fields, "}");
}

// Two images of one pixel.
constexpr char kTwoImages[] = R"({"prompt": {
  "prompt_string": "a<__media__><__media__>", "multimodal_data": [
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==",
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
]}})";

TEST(HttpRoutesTest, BuildsPromptsWithBosExactlyOnce) {
  const struct {
    const char* prompt;
    std::vector<int32_t> want;
  } kCases[] = {
      {R"("a")", {kBos, 'a'}},
      {R"("")", {kBos}},
      {R"("<s>a<m>")", {kBos, 'a', kMarker}},
      {R"([97, 98])", {'a', 'b'}},
      {R"(["a", 98, "c"])", {kBos, 'a', 'b', 'c'}},
      {R"([97, "b"])", {'a', 'b'}},
      {R"(["a"])", {kBos, 'a'}},
      {R"([[97]])", {'a'}},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.prompt);
    const FakeService fake;
    Post(fake, "/completion", absl::StrCat(R"({"prompt":)", c.prompt, "}"));
    EXPECT_EQ(fake.engine->last_request.prompt, c.want);
  }
}

TEST(HttpRoutesTest, EndsAnswersAlikeWholeAndStreamed) {
  const struct {
    const char* name;
    std::vector<int32_t> script;
    const char *fields, *text, *stop_type, *finish_reason;
    int tokens;
  } kCases[] = {
      {"end token", {'a', kEnd, 'b'}, R"("n": 1)", "a", "eos", "stop", 2},
      {"limit", TokensOf("abc"), R"("max_tokens": 2)", "ab", "limit", "length",
       2},
      {"no tokens", TokensOf("a"), R"("n_predict": 0)", "", "limit", "length",
       0},
      {"full context", TokensOf("ab"), R"("n_predict": -1)", "ab", "limit",
       "length", 2},
      {"stop string", TokensOf("a北京b"), R"("stop": "北京")", "a", "word",
       "stop", 7},
      {"start of a stop string",
       {'a', 'b', kEnd},
       R"("stop": ["bc"])",
       "ab",
       "eos",
       "stop",
       3},
      {"hidden control token",
       {'a', kMarker, 'b'},
       R"("stop": [])",
       "ab",
       "limit",
       "length",
       3},
      {"control token as a stop",
       {'a', kMarker, 'b'},
       R"("stop": "<m>")",
       "a",
       "word",
       "stop",
       2},
      {"half a character", TokensOf("é北"), R"("max_tokens": 4)", "é", "limit",
       "length", 4},
      {"broken character",
       {0xE5, kEnd},
       R"("n": 1)",
       "\uFFFD",
       "eos",
       "stop",
       2},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.name);
    const FakeService fake;
    fake.engine->script = c.script;
    const std::string whole = BodyWith(c.fields);
    const std::string streamed =
        BodyWith(absl::StrCat(c.fields, R"(, "stream": true)"));

    Json reply = Post(fake, "/completion", whole).json();
    EXPECT_EQ(reply["content"], c.text);
    EXPECT_EQ(reply["stop_type"], c.stop_type);
    EXPECT_EQ(reply["tokens_predicted"], c.tokens);

    reply = Post(fake, kChat, whole).json();
    EXPECT_EQ(reply["choices"][0]["message"]["content"], c.text);
    EXPECT_EQ(reply["choices"][0]["finish_reason"], c.finish_reason);
    EXPECT_EQ(reply["usage"]["completion_tokens"], c.tokens);

    std::vector<Json> events = Post(fake, "/completion", streamed).events();
    std::string text;
    for (Json& event : events) text += event["content"].get<std::string>();
    EXPECT_EQ(text, c.text);
    EXPECT_EQ(events.back()["stop_type"], c.stop_type);

    events = Post(fake, kChat, streamed).events();
    EXPECT_EQ(events.back(), "[DONE]");
    events.pop_back();
    text.clear();
    for (Json& event : events) {
      text += event["choices"][0]["delta"].value("content", "");
    }
    EXPECT_EQ(text, c.text);
    EXPECT_EQ(events.back()["choices"][0]["finish_reason"], c.finish_reason);
  }
}

TEST(HttpRoutesTest, ReadsSamplerSettings) {
  const struct {
    const char* fields;
    SamplerSettings want;
  } kCases[] = {
      {R"("top_k": null, "unknown": [1])", {}},
      {R"("top_k": 3.0, "top_p": 0.5, "min_p": 0, "temperature": 2)",
       {.top_k = 3, .top_p = 0.5, .min_p = 0, .temperature = 2}},
      {R"("repeat_last_n": -1, "top_k": -1, "temperature": -1)",
       {.penalty_window = kMaxPenaltyWindow, .top_k = 0, .temperature = 0}},
      {R"("repeat_penalty": 2, "frequency_penalty": 3, "presence_penalty": 4)",
       {.repeat_penalty = 2, .frequency_penalty = 3, .presence_penalty = 4}},
      {R"("repeat_last_n": 131072, "repeat_penalty": 0, "top_p": 1.5)",
       {.penalty_window = kMaxPenaltyWindow, .top_p = 1}},
      {R"("logit_bias": {"259": 1, "-1": 1, "97": 2, "99999999999": 1})",
       {.logit_biases = {{'a', 2}}}},
      {R"("ignore_eos": true)", {.logit_biases = {{kEnd, kBan}}}},
      {R"("logit_bias": {"97": 2, "bc": false})",
       {.logit_biases = {{'a', 2}, {'b', kBan}, {'c', kBan}}}},
      {R"("logit_bias": [[97, -1.5], ["<m>", 0]])",
       {.logit_biases = {{'a', -1.5}, {kMarker, 0}}}},
      {R"("logprobs": true)", {.logprobs = true}},
      {R"("top_logprobs": 5)", {.logprobs = true, .top_logprobs = 5}},
      {R"("mirostat": 0, "typical_p": 1.0, "response_format": {"type":"text"})",
       {}},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.fields);
    const FakeService fake;
    const Reply reply =
        Post(fake, kChat, BodyWith(absl::StrCat(c.fields, R"(, "seed": 0)")));
    EXPECT_EQ(reply.status, 200) << reply.body;
    EXPECT_TRUE(fake.engine->last_request.sampler == c.want);
  }
}

TEST(HttpRoutesTest, PicksASeedUnlessGivenOne) {
  for (const char* fields : {"", R"("seed": -1)", R"("seed": 4294967295)"}) {
    SCOPED_TRACE(fields);
    const FakeService fake;
    const auto seed = [&] {
      Json reply = Post(fake, "/completion", BodyWith(fields)).json();
      EXPECT_EQ(reply["generation_settings"]["seed"],
                fake.engine->last_request.sampler.seed);
      return fake.engine->last_request.sampler.seed;
    };
    EXPECT_NE(seed(), seed());
  }
}

TEST(HttpRoutesTest, GivesTemplatesTheFormThatTheyExpect) {
  const struct {
    const char *body, *want;
  } kCases[] = {
      {R"({"messages":[{"role":"developer","name":null,"content":[
           {"type":"text","text":"a"},{"type":"text","text":"b"}]}]})",
       R"({"messages":[{"role":"system","content":"a\nb"}]})"},
      {R"({"messages":[{"role":"assistant","content":null,"tool_calls":[
           {"function":{"name":"f","arguments":"{\"z\":1,\"a\":2}"}},
           {"name":"g","arguments":"{cut"}]}]})",
       R"({"messages":[{"role":"assistant","tool_calls":[
           {"type":"function","function":{"name":"f","arguments":{"z":1,"a":2}}},
           {"type":"function",
            "function":{"name":"g","arguments":{"arguments":"{cut"}}}],
           "content":""}]})"},
      {R"({"messages":[{"role":"tool","content":null}]})",
       R"({"messages":[{"role":"user","content":""},
                       {"role":"tool","content":""}]})"},
      {R"({"messages":[{"role":"user","content":""}],
           "tools":[{"type":"function","function":{"name":"f","a":2}}],
           "chat_template_kwargs":{"enable_thinking":false}})",
       R"({"enable_thinking":false,
           "tools":[{"type":"function","function":{"name":"f","a":2}}],
           "messages":[{"role":"user","content":""}]})"},
      {R"({"messages":[{"role":"user","content":""}],"tools":[{}],
           "tool_choice":"none"})",
       R"({"messages":[{"role":"user","content":""}]})"},
  };
  for (const auto& c : kCases) {
    EXPECT_EQ(Post(FakeService(), "/apply-template", c.body).json()["prompt"],
              Json::parse(c.want).dump());
  }
}

TEST(HttpRoutesTest, TellsTheCacheWhereMessagesBegin) {
  struct ThreeTurns final : ChatTemplate {
    absl::StatusOr<PromptText> Render(
        const Json& /*variables*/) const override {
      return PromptText::Markup(text);
    }
    const std::string& source() const override { return text; }

    std::string text = "<m>a</s>\n<m>b</s><m>";
  };
  const FakeService fake(std::make_unique<ThreeTurns>());
  Post(fake, kChat, BodyWith(""));
  EXPECT_THAT(fake.engine->last_request.message_starts,
              testing::ElementsAre(5, 8));
}

TEST(HttpRoutesTest, ARequestOverridesTheDefaults) {
  const FakeService fake(
      std::make_unique<FakeTemplate>(),
      {.seed = 1ULL << 40, .max_tokens = 3, .thinking = false});
  const TokenRequest& sent = fake.engine->last_request;
  Post(fake, kChat, BodyWith(R"("max_tokens": -1)"));
  EXPECT_EQ(sent.sampler.seed, 1ULL << 40);
  EXPECT_EQ(sent.max_tokens, 3);
  Post(fake, kChat, BodyWith(R"("max_tokens": 5, "seed": -1)"));
  EXPECT_NE(sent.sampler.seed, 1ULL << 40);
  EXPECT_EQ(sent.max_tokens, 5);

  const auto thinking = [&](const char* fields) {
    Json reply = Post(fake, "/apply-template", BodyWith(fields)).json();
    return Json::parse(reply["prompt"].get<std::string>())["enable_thinking"];
  };
  EXPECT_EQ(thinking(""), false);
  EXPECT_EQ(thinking(R"("reasoning_effort": "high")"), false);
  EXPECT_EQ(thinking(R"("chat_template_kwargs": {"enable_thinking": true})"),
            true);
}

TEST(HttpRoutesTest, NamesTooLongAPromptAsLlamaServerDoes) {
  // The context is 1000 tokens, and the longest piece has 4 bytes.
  const struct {
    size_t bytes;
    int want_tokens;
    const char* want_words;
  } kCases[] = {
      {999, 1000, "has 1000 tokens"},
      {4000, 4001, "has 4001 tokens"},
      {4001, 1001, "has at least 1001 tokens"},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.bytes);
    const Json body = {{"prompt", std::string(c.bytes, 'a')}};
    Json error =
        Post(FakeService(), "/completion", body.dump()).json()["error"];
    EXPECT_EQ(error["code"], 400);
    EXPECT_EQ(error["type"], "exceed_context_size_error");
    EXPECT_EQ(error["n_prompt_tokens"], c.want_tokens);
    EXPECT_EQ(error["n_ctx"], 1000);
    EXPECT_THAT(error["message"].get<std::string>(), HasSubstr(c.want_words));
  }
}

TEST(HttpRoutesTest, RefusesRequestsOnceItIsStopping) {
  FakeService fake;
  fake.service.Stop();
  const Reply reply = Post(fake, kChat, BodyWith(R"("stream": true)"));
  EXPECT_EQ(reply.status, 503);
  EXPECT_THAT(reply.body, HasSubstr("The server is stopping"));
}

TEST(HttpRoutesTest, RefusesWrongRequestsByName) {
  std::string many_keys = "{";
  for (int i = 0; i <= kMaxJsonKeys; ++i) {
    absl::StrAppend(&many_keys, "\"", i, "\":0,");
  }
  const struct {
    const char* path;
    std::string body;
    const char* want;
  } kCases[] = {
      {kChat, "", "empty"},
      {kChat, "{\"a\": \"\xC4\xE3\"}", "UTF-8"},
      {kChat, "{\"a\": 1e999}", "not valid JSON"},
      {kChat, "[]", "must be a JSON object"},
      {kChat, std::string(100000, '['), "128 levels"},
      {kChat, many_keys, "20000 keys"},
      {kChat, "{}", "`messages` is missing"},
      {kChat, R"({"messages": []})", "at least one"},
      {kChat, R"({"messages": [1]})", "`messages[0]`"},
      {kChat, R"({"messages": [{"content": ""}]})", "`messages[0].role`"},
      {kChat, R"({"messages": [{"role": "user"}]})", "`messages[0].content`"},
      {kChat,
       R"({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]})",
       "data URL"},
      {kChat, BodyWith(R"("temperature": "low")"), "must be a number"},
      {kChat, BodyWith(R"("top_k": 1.5)"), "whole number"},
      {kChat, BodyWith(R"("stream": 1)"), "`stream`"},
      {kChat, BodyWith(R"("stop": [1])"), "`stop[]`"},
      {kChat,
       BodyWith(absl::StrCat(R"("stream": true, "stop": ")",
                             std::string(kMaxStopBytes + 1, 'x'), "\"")),
       "4097 bytes"},
      {kChat, BodyWith(R"("logit_bias": [[1.5, 1]])"), "whole number"},
      {kChat, BodyWith(R"("logit_bias": [1])"), "pair"},
      {"/completion", BodyWith(R"("n": 2)"), "`n` is not supported"},
      {kChat, BodyWith(R"("n": 129)"), "from 1 to 128"},
      {kChat, BodyWith(R"("grammar": "root ::= x")"), "grammar"},
      {kChat, BodyWith(R"("response_format": {"type": "yaml"})"),
       "`response_format`"},
      {kChat, BodyWith(R"("tool_choice": "required")"), "`tool_choice`"},
      {"/completion", "{}", "`prompt` is missing"},
      {"/completion", R"({"prompt": true})", "`prompt` must be"},
      {"/completion", R"({"prompt": [1, 4294967297]})", "is 4294967297"},
      {"/completion", R"({"prompt": ["a", "b"]})", "several prompts"},
      {"/completion", kTwoImages, "no image encoder"},
      {"/completion", R"({"prompt": {"prompt_string": "<__media__>"}})",
       "0 images and 1 places"},
      {"/infill", R"({"input_prefix": ""})", "cannot fill in the middle"},
      {"/v1/completions", BodyWith(R"("suffix": "s")"), "cannot fill in"},
      {"/tokenize", R"({"content": 4.5})", "`content`"},
      {"/detokenize", R"({"tokens": [-1]})", "`tokens[]`"},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.want);
    const Reply reply = Post(FakeService(), c.path, c.body);
    EXPECT_EQ(reply.status, 400);
    EXPECT_THAT(reply.json()["error"]["message"].get<std::string>(),
                HasSubstr(c.want));
  }
}

TEST(HttpRoutesTest, ReportsARefusalBeforeAStreamBegins) {
  const FakeService fake;
  const std::string body = BodyWith(R"("stream": true)");
  fake.engine->refusal = absl::InvalidArgumentError("too long");
  EXPECT_EQ(Post(fake, kChat, body).status, 400);
  fake.engine->refusal = absl::ResourceExhaustedError("full queue");
  EXPECT_EQ(Post(fake, kChat, body).status, 503);
}

TEST(HttpRoutesTest, NeverPassesAFailureOffAsAnAnswer) {
  const FakeService fake;
  fake.engine->script = TokensOf("ab");
  fake.engine->error = absl::InternalError("NaN");
  for (const char* path : {"/completion", kChat}) {
    EXPECT_EQ(Post(fake, path, BodyWith("")).status, 500);
    const Reply stream = Post(fake, path, BodyWith(R"("stream": true)"));
    EXPECT_EQ(stream.events().back()["error"]["message"], "NaN");
    EXPECT_THAT(stream.body, Not(HasSubstr("[DONE]")));
  }
}

TEST(HttpRoutesTest, CancelsASilentRequestWhoseClientIsGone) {
  for (const char* fields : {"", R"("stream": true)"}) {
    const FakeService fake;
    fake.engine->never_ends = true;
    Reply gone;
    gone.abandoned = true;
    Post(fake, "/completion", BodyWith(fields), gone);
    EXPECT_EQ(fake.engine->cancelled, 7);
  }
}

TEST(HttpRoutesTest, PlacesImagesAndEncodesThemOnlyIfTheyFit) {
  const FakeService fake;
  fake.engine->facts.images = ImageRules{1, 900, 900};
  EXPECT_EQ(Post(fake, "/completion", kTwoImages).json()["error"]["type"],
            "exceed_context_size_error");
  EXPECT_EQ(fake.engine->encoded_images, 0);

  // This vocabulary spells the 16 and 14 bytes of markup around an image.
  fake.engine->facts.images = ImageRules{1, 9, 9};
  EXPECT_EQ(Post(fake, "/completion", kTwoImages).status, 200);
  const TokenRequest& sent = fake.engine->last_request;
  EXPECT_EQ(sent.prompt.size(), 2 + 2 * (16 + 9 + 14));
  ASSERT_EQ(sent.images.size(), 2);
  EXPECT_EQ(sent.images[0].first_token, 2 + 16);
  EXPECT_EQ(sent.images[1].first_token, 2 + 16 + 9 + 14 + 16);
}

TEST(HttpRoutesTest, EndsAnAnswerAtALineThatIsIndentedTooLittle) {
  const FakeService fake;
  const std::string text = "a\n \tb\n c\n";
  fake.engine->script.assign(text.begin(), text.end());
  Json reply = Post(fake, "/completion", BodyWith(R"("n_indent": 2)")).json();
  EXPECT_EQ(reply["content"], "a\n \tb\n ");
  EXPECT_EQ(reply["stop_type"], "limit");
  EXPECT_EQ(reply["tokens_predicted"], 8);
}

TEST(HttpRoutesTest, StopsEncodingForAClientThatIsGone) {
  const FakeService fake;
  fake.engine->facts.images = ImageRules{1, 1, 1};
  Reply reply;
  fake.engine->on_encode = [&reply] { reply.abandoned = true; };
  HttpRoutes(fake.models).Handle({"POST", "/completion", kTwoImages}, reply);
  EXPECT_TRUE(reply.abandoned);
  EXPECT_EQ(fake.engine->encoded_images, 0);
  EXPECT_TRUE(fake.engine->last_request.prompt.empty());
}

TEST(HttpRoutesTest, PrintsLogprobsThatReadBackExactly) {
  const FakeService fake;
  fake.engine->script = {0xE5};
  for (const float logprob :
       {-0.1F, std::nextafter(-1.0F, 0.0F), -1e-40F, kBan}) {
    fake.engine->logprob = logprob;
    Json reply = Post(fake, "/completion", BodyWith(R"("n_probs": 1)")).json();
    Json& top = reply["completion_probabilities"][0]["top_logprobs"][0];
    EXPECT_EQ(top["logprob"].get<double>(),
              std::max(logprob, std::numeric_limits<float>::lowest()));
    EXPECT_EQ(top["bytes"], Json::array({0xE5}));
  }
}

TEST(HttpRoutesTest, HidesControlTokensInLogprobsToo) {
  const FakeService fake;
  fake.engine->script = {'a', kEnd};
  Json reply = Post(fake, kChat, BodyWith(R"("logprobs": true)")).json();
  Json& tokens = reply["choices"][0]["logprobs"]["content"];
  EXPECT_EQ(tokens[0]["token"], "a");
  EXPECT_EQ(tokens[1]["token"], "");
  EXPECT_EQ(tokens[1]["id"], kEnd);
}

TEST(HttpRoutesTest, ABrokenTemplateStopsOnlyChat) {
  const FakeService fake(absl::InvalidArgumentError("unknown tag"));
  EXPECT_EQ(Post(fake, "/completion", BodyWith("")).status, 200);
  const Reply reply = Post(fake, kChat, BodyWith(""));
  EXPECT_EQ(reply.status, 400);
  EXPECT_THAT(reply.body, HasSubstr("unknown tag"));
}

TEST(HttpRoutesTest, IsHealthyOnlyWhenReady) {
  const FakeService fake;
  for (const EngineState state :
       {EngineState::kLoading, EngineState::kReady, EngineState::kFailed}) {
    fake.engine->state = state;
    Reply reply;
    HttpRoutes(fake.models).Handle({"GET", "/health"}, reply);
    EXPECT_EQ(reply.status, state == EngineState::kReady ? 200 : 503);
  }
}

}  // namespace
}  // namespace motley
