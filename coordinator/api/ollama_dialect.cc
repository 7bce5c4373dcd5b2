#include "coordinator/api/ollama_dialect.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/api/model_card.h"
#include "coordinator/api/request_options.h"
#include "coordinator/api/translation.h"

namespace motley::ollama_dialect {
namespace {

// The options that mean what llama-server's fields of the same names do.
constexpr const char* kSharedOptions[] = {"seed",
                                          "temperature",
                                          "top_k",
                                          "top_p",
                                          "min_p",
                                          "repeat_last_n",
                                          "repeat_penalty",
                                          "presence_penalty",
                                          "frequency_penalty",
                                          "stop"};

bool IsEmpty(const Field& field) {
  return field.json().empty() || field.Is("");
}

bool HasNothingToAnswer(const Field& body) {
  return IsEmpty(body["messages"]) && IsEmpty(body["prompt"]) &&
         IsEmpty(body["suffix"]) && IsEmpty(body["images"]);
}

absl::StatusOr<Request> ReadOptions(const Call& call) {
  const Field body(call.body);
  const Field options = body["options"];
  RETURN_IF_ERROR(options.CheckObject());
  Json shared = Json::object();
  for (const char* key : kSharedOptions) shared[key] = options[key].json();
  absl::StatusOr<Request> request =
      ReadRequestOptions({call.service, shared, call.responder});
  RETURN_IF_ERROR(WithContext(request.status(), "In `options`"));

  int max_tokens = -1;
  RETURN_IF_ERROR(options["num_predict"].Read(max_tokens));
  if (max_tokens > 0) request->max_tokens = max_tokens;
  RETURN_IF_ERROR(body["logprobs"].Read(request->sampler.logprobs));
  if (request->sampler.logprobs) {
    RETURN_IF_ERROR(body["top_logprobs"].Read(request->sampler.top_logprobs));
  }
  return request;
}

// Null if the answer is free.
absl::StatusOr<Json> ReadSchema(const Field& format) {
  if (!format.given() || format.Is("")) return Json();
  if (format.Is("json")) return Json{{"type", "object"}};
  if (format.json().is_object()) return format.json();
  return format.MustBe(R"("json" or a JSON Schema)");
}

absl::Status ReadThinkAndFormat(const Field& body, ChatDraft& draft) {
  const Field think = body["think"];
  if (think.json().is_boolean()) {
    draft.SetThinking(think.json().get<bool>());
  } else if (think.Is("low") || think.Is("medium") || think.Is("high") ||
             think.Is("max")) {
    draft.SetThinking(true);
    draft.Set("reasoning_effort", think.json());
  } else if (think.given()) {
    return think.MustBe(R"(true, false, "low", "medium", "high" or "max")");
  }
  ASSIGN_OR_RETURN(const Json schema, ReadSchema(body["format"]));
  if (!schema.is_null()) draft.SetSchema(schema);
  return absl::OkStatus();
}

// An image takes the place of its "[img-N]" or of the next "[img]". Without
// either it goes before the text.
absl::StatusOr<std::string> ReadText(const Field& text, const Field& images,
                                     ChatDraft& draft) {
  std::string front;
  std::string rest;
  RETURN_IF_ERROR(text.Read(rest));
  int count = 0;
  RETURN_IF_ERROR(images.ForEach([&](const Field& image) -> absl::Status {
    ASSIGN_OR_RETURN(const std::string mark, draft.AddImage(image));
    const std::string tags[] = {absl::StrCat("[img-", count++, "]"), "[img]"};
    for (const std::string& tag : tags) {
      if (const size_t at = rest.find(tag); at != std::string::npos) {
        rest.replace(at, tag.size(), mark);
        return absl::OkStatus();
      }
    }
    front += mark;
    return absl::OkStatus();
  }));
  return front + rest;
}

absl::Status ReadMessage(const Field& given, ChatDraft& draft) {
  ASSIGN_OR_RETURN(std::string role, given["role"].Text());
  absl::AsciiStrToLower(&role);
  ASSIGN_OR_RETURN(const std::string text,
                   ReadText(given["content"], given["images"], draft));
  Json& message = draft.AddMessage(role, {text});
  if (role == "tool") {
    message["name"] = given["tool_name"].json();
    message["tool_call_id"] = given["tool_call_id"].json();
  }
  if (role != "assistant") return absl::OkStatus();
  std::string thought;
  RETURN_IF_ERROR(given["thinking"].Read(thought));
  draft.AddReasoning(thought);
  return given["tool_calls"].ForEach([&](const Field& call) -> absl::Status {
    const Field function = call["function"];
    ASSIGN_OR_RETURN(const std::string name, function["name"].Text());
    draft.AddCall(call["id"].json(), name, function["arguments"].json());
    return absl::OkStatus();
  });
}

// Returns whether the prompt goes to the model as it is.
absl::StatusOr<bool> ReadRaw(const Field& body) {
  bool raw = false;
  std::string layout;
  RETURN_IF_ERROR(body["raw"].Read(raw));
  RETURN_IF_ERROR(body["template"].Read(layout));
  if (absl::StrReplaceAll(layout, {{" ", ""}}) == "{{.Prompt}}") return true;
  if (!layout.empty()) {
    return absl::InvalidArgumentError(
        "A Go `template` is not supported. Leave it out to use the model's "
        "own, or lay out `prompt` yourself and set `raw`.");
  }
  if (raw && !(IsEmpty(body["system"]) && IsEmpty(body["context"]))) {
    return absl::InvalidArgumentError(
        "`raw` takes neither `system` nor `context`. Put all in `prompt`.");
  }
  return raw;
}

// Puts the tokens that an earlier answer returned before the prompt.
absl::Status AddContext(const Field& field, const Tokenizer& tokenizer,
                        Request& request) {
  std::vector<int32_t> context;
  RETURN_IF_ERROR(field.ForEach([&](const Field& token) -> absl::Status {
    ASSIGN_OR_RETURN(context.emplace_back(),
                     ReadToken(token.json(), token.name(), tokenizer));
    return absl::OkStatus();
  }));
  if (context.empty()) return absl::OkStatus();
  std::vector<int32_t>& prompt = request.prompt;
  const int repeated_bos =
      tokenizer.wants_bos() && !prompt.empty() && prompt[0] == tokenizer.bos();
  const int shift = static_cast<int>(context.size()) - repeated_bos;
  context.insert(context.end(), prompt.begin() + repeated_bos, prompt.end());
  prompt = std::move(context);
  for (PromptImage& image : request.images) image.first_token += shift;
  for (int& start : request.message_starts) start += shift;
  return absl::OkStatus();
}

absl::Status SetGeneratePrompt(const Call& call, bool raw, Request& request) {
  const Field body(call.body);
  ChatDraft draft;
  Infill infill;
  RETURN_IF_ERROR(body["suffix"].Read(infill.suffix));
  ASSIGN_OR_RETURN(std::string prompt,
                   ReadText(body["prompt"], body["images"], draft));
  if (!raw && infill.suffix.empty()) {
    std::string system;
    RETURN_IF_ERROR(body["system"].Read(system));
    if (!system.empty()) draft.AddMessage("system", {system});
    draft.AddMessage("user", {prompt});
    RETURN_IF_ERROR(ReadThinkAndFormat(body, draft));
    RETURN_IF_ERROR(draft.MoveTo(call, request));
    return AddContext(body["context"], call.service.tokenizer(), request);
  }
  ASSIGN_OR_RETURN(const Json schema, ReadSchema(body["format"]));
  if (!schema.is_null()) request.json_schema = DumpJson(schema);
  if (raw) {
    return call.SetPrompt(PromptText::Markup(std::move(prompt)), draft.images(),
                          request);
  }
  if (!draft.images().empty()) {
    return body["images"].MustBe("left out if there is a `suffix`");
  }
  infill.prefix = std::move(prompt);
  ASSIGN_OR_RETURN(request.prompt, call.service.EncodeInfill(infill));
  return absl::OkStatus();
}

// Never 0, since clients divide by it.
int64_t Nanoseconds(absl::Duration time) {
  return std::max<int64_t>(absl::ToInt64Nanoseconds(time), 1);
}

Json NewLine(const std::string& model) {
  return {{"model", model}, {"created_at", TimeStamp(absl::Now())}};
}

// Replies in the forms of both routes at once.
absl::Status LoadOrUnload(const ServerCall& server) {
  ASSIGN_OR_RETURN(const ModelWish wish, server.Wish());
  const auto reply = [&](const char* reason) {
    Json line = NewLine(wish.name);
    line["response"] = "";
    line["message"] = {{"role", "assistant"}, {"content", ""}};
    line["done"] = true;
    line["done_reason"] = reason;
    return line;
  };
  if (wish.keep_alive == absl::ZeroDuration()) {
    RETURN_IF_ERROR(server.models.Unload(wish));
    server.Reply(reply("unload"));
    return absl::OkStatus();
  }
  return server.WithModel([&](const Call& call) -> absl::Status {
    RETURN_IF_ERROR(
        AwaitReady(call.service, [&] { return !call.responder.Abandoned(); }));
    call.Reply(reply("load"));
    return absl::OkStatus();
  });
}

class LineFormat final : public AnswerFormat {
 public:
  enum class Kind : uint8_t { kChat, kGenerate, kRaw };

  LineFormat(const Call& call, const Request& request, Kind kind,
             absl::Time start)
      : model_(ModelNameOf(call)),
        tokenizer_(call.service.tokenizer()),
        request_(request),
        kind_(kind),
        start_(start) {}

  Json Whole(absl::Span<const Delta> deltas, const Finish& finish) override {
    Json line = Line(deltas);
    line["done"] = true;
    line["done_reason"] = WasCutShort(finish) ? "length" : "stop";
    if (kind_ == Kind::kGenerate) line["context"] = Context();
    const absl::Duration work = finish.prompt_time + finish.generation_time;
    const absl::Duration total = std::max(absl::Now() - start_, work);
    line["total_duration"] = Nanoseconds(total);
    line["load_duration"] = Nanoseconds(total - work);
    line["prompt_eval_count"] = finish.prompt_tokens;
    line["prompt_eval_duration"] = Nanoseconds(finish.prompt_time);
    line["eval_count"] = finish.generated_tokens;
    line["eval_duration"] = Nanoseconds(finish.generation_time);
    return line;
  }

  bool streams_by_default() const override { return true; }
  absl::string_view stream_type() const override {
    return "application/x-ndjson";
  }

  std::string Next(const Delta& delta) override {
    const Json line = Line({&delta, 1});
    const bool has_news = !delta.text.empty() || !delta.reasoning.empty() ||
                          delta.call || line.contains("logprobs");
    return has_news ? DumpJson(line) + '\n' : "";
  }

  std::string Closing(const Finish& finish) override {
    return DumpJson(Whole({}, finish)) + '\n';
  }

  std::string Failure(const absl::Status& error) override {
    return DumpJson(ErrorJson(error, Protocol::kOllama)) + '\n';
  }

  // Clients parse every line, also an empty one.
  std::string KeepAlive() override { return DumpJson(Line({})) + '\n'; }

 private:
  Json Line(absl::Span<const Delta> deltas) {
    Json said;
    if (kind_ == Kind::kChat) said["role"] = "assistant";
    said[kind_ == Kind::kChat ? "content" : "response"] = TextOf(deltas);
    const std::string thought = ReasoningOf(deltas);
    if (!thought.empty()) said["thinking"] = thought;
    const size_t earlier_tokens = tokens_.size();
    for (const Delta& delta : deltas) {
      if (delta.token) tokens_.push_back(delta.token->token);
      if (delta.call) said["tool_calls"].push_back(CallJson(*delta.call));
    }
    Json line = NewLine(model_);
    line.update(kind_ == Kind::kChat ? Json{{"message", said}} : said);
    if (request_.sampler.logprobs && tokens_.size() > earlier_tokens) {
      line["logprobs"] = LogprobsJson(deltas, tokenizer_);
    }
    line["done"] = false;
    return line;
  }

  Json CallJson(const ToolCall& call) {
    return {{"id", call.id},
            {"function",
             {{"index", calls_++},
              {"name", call.name},
              {"arguments", ArgumentsOf(call)}}}};
  }

  // The prompt and the answer, without the tokens that stood for images.
  std::vector<int32_t> Context() const {
    std::vector<int32_t> context;
    auto rest = request_.prompt.begin();
    for (const auto& [first_token, image] : request_.images) {
      const auto first = request_.prompt.begin() + first_token;
      context.insert(context.end(), rest, first);
      rest = first + image->tokens();
    }
    context.insert(context.end(), rest, request_.prompt.end());
    context.insert(context.end(), tokens_.begin(), tokens_.end());
    return context;
  }

  const std::string model_;
  const Tokenizer& tokenizer_;
  const Request& request_;
  const Kind kind_;
  const absl::Time start_;  // From before the model was loaded.
  std::vector<int32_t> tokens_;
  int calls_ = 0;
};

// Only if `truncate` is set does it lose what the context cannot hold.
absl::Status AddInput(const Field& input, bool truncate, const Service& service,
                      EmbeddingRequest& request) {
  ASSIGN_OR_RETURN(std::string text, input.Text());
  while (truncate && !service.CheckInputBytes(text.size()).ok()) {
    text.resize(text.size() * 7 / 8);
  }
  RETURN_IF_ERROR(service.CheckInputBytes(text.size()));
  std::vector<int32_t> tokens =
      service.EncodePrompt(PromptText::Markup(std::move(text)));
  const auto text_tokens = std::ssize(tokens);
  service.EndInput(tokens);
  const auto excess =
      std::ssize(tokens) - service.engine().info().request_context;
  if (truncate && excess > 0) {
    const auto end = tokens.begin() + text_tokens;
    tokens.erase(end - excess, end);
  }
  request.inputs.push_back(std::move(tokens));
  return absl::OkStatus();
}

absl::StatusOr<EmbeddingRequest> ReadInputs(const Call& call) {
  const Field body(call.body);
  EmbeddingRequest request;
  bool truncate = false;
  int dimensions = 0;
  RETURN_IF_ERROR(body["truncate"].Read(truncate));
  RETURN_IF_ERROR(body["dimensions"].Read(dimensions));
  if (dimensions > 0) {
    request.dimensions =
        std::min(dimensions, call.service.engine().info().width);
  }
  const Field input = body["input"];
  if (IsEmpty(input)) return request;
  const auto add = [&](const Field& text) {
    return AddInput(text, truncate, call.service, request);
  };
  RETURN_IF_ERROR(CheckEmbeddingCount(input.json().size()));
  RETURN_IF_ERROR(input.json().is_array() ? input.ForEach(add) : add(input));
  return request;
}

absl::Status AnswerMessages(const Call& call, absl::Time start) {
  const Field body(call.body);
  if (IsEmpty(body["messages"])) {
    return body["messages"].MustBe("a list of at least one message");
  }
  ASSIGN_OR_RETURN(Request request, ReadOptions(call));
  ChatDraft draft;
  RETURN_IF_ERROR(body["messages"].ForEach(
      [&](const Field& message) { return ReadMessage(message, draft); }));
  draft.Set("tools", body["tools"].json());
  RETURN_IF_ERROR(ReadThinkAndFormat(body, draft));
  LineFormat format(call, request, LineFormat::Kind::kChat, start);
  return draft.Answer(call, request, format);
}

absl::Status AnswerPrompt(const Call& call, absl::Time start) {
  const Field body(call.body);
  if (!IsEmpty(body["messages"]) && IsEmpty(body["prompt"])) {
    return body["prompt"].MustBe("a string, or `messages` to /api/chat");
  }
  ASSIGN_OR_RETURN(Request request, ReadOptions(call));
  ASSIGN_OR_RETURN(const bool raw, ReadRaw(body));
  LineFormat format(call, request,
                    raw ? LineFormat::Kind::kRaw : LineFormat::Kind::kGenerate,
                    start);
  return Answer(call, request, format, [&](const Call& live) {
    return SetGeneratePrompt(live, raw, request);
  });
}

absl::Status AnswerInputs(const Call& call, absl::Time start) {
  const absl::Time loaded = absl::Now();
  ASSIGN_OR_RETURN(const EmbeddingRequest request, ReadInputs(call));
  Embeddings embeddings;
  if (!request.inputs.empty()) {
    ASSIGN_OR_RETURN(embeddings, call.Embed(request));
  }
  size_t tokens = 0;
  for (const auto& input : request.inputs) tokens += input.size();
  call.Reply({{"model", ModelNameOf(call)},
              {"embeddings", embeddings},
              {"total_duration", Nanoseconds(absl::Now() - start)},
              {"load_duration", Nanoseconds(loaded - start)},
              {"prompt_eval_count", tokens}});
  return absl::OkStatus();
}

// Ollama's durations include the loading of the model.
absl::Status Timed(const ServerCall& server,
                   absl::Status (*answer)(const Call&, absl::Time start)) {
  const absl::Time start = absl::Now();
  return server.WithModel(
      [&](const Call& call) { return answer(call, start); });
}

}  // namespace

absl::Status Chat(const ServerCall& call) {
  return HasNothingToAnswer(Field(call.body)) ? LoadOrUnload(call)
                                              : Timed(call, AnswerMessages);
}

absl::Status Generate(const ServerCall& call) {
  return HasNothingToAnswer(Field(call.body)) ? LoadOrUnload(call)
                                              : Timed(call, AnswerPrompt);
}

absl::Status Embed(const ServerCall& call) { return Timed(call, AnswerInputs); }

absl::Status EmbedOne(const Call& call) {
  const Field prompt = Field(call.body)["prompt"];
  Embeddings embeddings(1);
  if (!IsEmpty(prompt)) {
    EmbeddingRequest request = {.normalize = false};
    RETURN_IF_ERROR(
        AddInput(prompt, /*truncate=*/false, call.service, request));
    ASSIGN_OR_RETURN(embeddings, call.Embed(request));
  }
  call.Reply({{"embedding", embeddings.front()}});
  return absl::OkStatus();
}

}  // namespace motley::ollama_dialect
