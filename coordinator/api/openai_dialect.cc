#include "coordinator/api/openai_dialect.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/api/prompt_fields.h"
#include "coordinator/api/request_options.h"

namespace motley::openai_dialect {
namespace {

// A chat's answer is a message, and a completion's is bare text.
enum class Kind : uint8_t { kChat, kText };

// Of one call: its `n` for each of its prompts.
constexpr int kMaxChoices = 128;

struct Options {
  Request request;  // Without a prompt.
  int answers_per_prompt = 1;
  bool include_usage = false;
};

const char* FinishReasonOf(const Finish& finish) {
  if (WasCutShort(finish)) return "length";
  return finish.calls > 0 ? "tool_calls" : "stop";
}

Json UsageJson(const Finish& finish) {
  return {{"completion_tokens", finish.generated_tokens},
          {"prompt_tokens", finish.prompt_tokens},
          {"total_tokens", finish.prompt_tokens + finish.generated_tokens},
          {"prompt_tokens_details", {{"cached_tokens", finish.cached_tokens}}},
          {"completion_tokens_details",
           {{"reasoning_tokens", finish.reasoning_tokens}}}};
}

Json CallJson(const ToolCall& call) {
  return {{"id", call.id},
          {"type", "function"},
          {"function", {{"name", call.name}, {"arguments", call.arguments}}}};
}

// llama-server's clients read the first name, and Ollama's the second.
void AddReasoning(const std::string& text, Json& message) {
  if (text.empty()) return;
  message["reasoning_content"] = text;
  message["reasoning"] = text;
}

Json AssistantMessage(absl::Span<const Delta> deltas) {
  const std::string text = TextOf(deltas);
  Json message = {{"role", "assistant"}, {"content", text}};
  AddReasoning(ReasoningOf(deltas), message);
  for (const Delta& delta : deltas) {
    if (!delta.call) continue;
    message["tool_calls"].push_back(CallJson(*delta.call));
    if (text.empty()) message["content"] = nullptr;
  }
  return message;
}

absl::Status ReadLogprobs(const Json& body, SamplerSettings& sampler) {
  RETURN_IF_ERROR(ReadField(body, "logprobs", sampler.logprobs));
  RETURN_IF_ERROR(ReadField(body, "top_logprobs", sampler.top_logprobs));
  if (sampler.top_logprobs > 0) sampler.logprobs = true;
  return absl::OkStatus();
}

// Here `logprobs` is the number of candidates.
absl::Status ReadTextLogprobs(const Json& body, SamplerSettings& sampler) {
  const Json* count = FindField(body, "logprobs");
  if (count == nullptr || count->is_boolean()) {
    return ReadLogprobs(body, sampler);
  }
  sampler.logprobs = true;
  return ReadValue(*count, "logprobs", sampler.top_logprobs);
}

absl::StatusOr<Options> ReadOptions(const Call& call, Kind kind) {
  Options options;
  ASSIGN_OR_RETURN(options.request,
                   ReadRequestOptions(call, &options.answers_per_prompt));
  if (options.answers_per_prompt < 1 ||
      options.answers_per_prompt > kMaxChoices) {
    return WrongValue("n", absl::StrCat("from 1 to ", kMaxChoices),
                      options.answers_per_prompt);
  }
  SamplerSettings& sampler = options.request.sampler;
  RETURN_IF_ERROR(kind == Kind::kChat ? ReadLogprobs(call.body, sampler)
                                      : ReadTextLogprobs(call.body, sampler));
  if (const Json* stream = FindField(call.body, "stream_options")) {
    RETURN_IF_ERROR(ReadField(*stream, "include_usage", options.include_usage));
  }
  return options;
}

// The first has the request's seed, so it is the answer that `n` of 1 gives.
void AddChoices(Request request, int count, std::vector<Request>& requests) {
  for (int i = 0; i < count; ++i) {
    requests.push_back(request);
    ++request.sampler.seed;
  }
}

absl::Status ReadTextPrompt(const Call& call, const Json& prompt,
                            Request& request) {
  Infill infill;
  RETURN_IF_ERROR(ReadField(call.body, "suffix", infill.suffix));
  if (infill.suffix.empty()) {
    Json body;
    body["prompt"] = prompt.is_array() ? Json::array({prompt}) : prompt;
    return ReadPrompt({call.service, body, call.responder}, request);
  }
  RETURN_IF_ERROR(ReadValue(prompt, "prompt", infill.prefix));
  ASSIGN_OR_RETURN(request.prompt, call.service.EncodeInfill(infill));
  return absl::OkStatus();
}

absl::Status CheckTextOptions(const Json& body, size_t choices) {
  for (const auto& [key, neutral] :
       {std::pair<const char*, Json>("echo", false), {"best_of", 1}}) {
    const Json* value = FindField(body, key);
    if (value != nullptr && *value != neutral) {
      return WrongValue(key, "left out, since it is not supported", *value);
    }
  }
  if (choices <= kMaxChoices) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("The prompts and `n` ask for ", choices,
                   " answers. Ask for at most ", kMaxChoices, " at a time."));
}

// Of little-endian floats, as on every machine that motley runs on.
std::string ToBase64(const std::vector<float>& values) {
  return absl::Base64Escape({reinterpret_cast<const char*>(values.data()),
                             values.size() * sizeof(float)});
}

class ChoiceFormat final : public AnswerFormat {
 public:
  ChoiceFormat(const Service& service, Kind kind, const Options& options)
      : service_(service), kind_(kind), options_(options) {}

  void Keep(absl::Span<const Delta> deltas, const Finish& finish) override {
    Json choice = Choice(deltas, FinishReasonOf(finish));
    if (kind_ == Kind::kChat) choice["message"] = AssistantMessage(deltas);
    kept_.push_back(std::move(choice));
    EndChoice(finish);
  }

  Json Whole(absl::Span<const Delta> deltas, const Finish& finish) override {
    Keep(deltas, finish);
    Json json = Envelope("chat.completion");
    json["choices"] = std::move(kept_);
    json["usage"] = UsageJson(total_);
    json["timings"] = TimingsJson(total_);
    return json;
  }

  std::string Opening() override {
    if (kind_ == Kind::kText) return "";
    return EventOf(
        Chunk(Choice({}, nullptr), {{"role", "assistant"}, {"content", ""}}));
  }

  std::string Next(const Delta& delta) override {
    Json part = Json::object();
    if (delta.progress) {
      Json chunk = Chunk(Choice({}, nullptr), std::move(part));
      chunk["prompt_progress"] = PromptProgressJson(*delta.progress);
      return EventOf(chunk);
    }
    if (delta.call) {
      Json call = CallJson(*delta.call);
      call["index"] = calls_++;
      part["tool_calls"].push_back(std::move(call));
    } else if (!delta.reasoning.empty()) {
      AddReasoning(delta.reasoning, part);
    } else if (!delta.text.empty() || logprobs()) {
      part["content"] = delta.text;
    } else {
      return "";
    }
    return EventOf(Chunk(Choice({&delta, 1}, nullptr), std::move(part)));
  }

  std::string Parting(const Finish& finish) override {
    const Json last = LastChunk(finish);
    return EventOf(last) + Opening();
  }

  std::string Closing(const Finish& finish) override {
    std::string events;
    Json last = LastChunk(finish);
    if (options_.include_usage) {
      events = EventOf(last);
      last["choices"].clear();
      last["usage"] = UsageJson(total_);
    }
    last["timings"] = TimingsJson(total_);
    return absl::StrCat(events, EventOf(last), "data: [DONE]\n\n");
  }

 private:
  bool logprobs() const { return options_.request.sampler.logprobs; }

  // A prompt counts once, however many answers it has.
  void EndChoice(const Finish& finish) {
    if (index_++ % options_.answers_per_prompt == 0) {
      total_.prompt_tokens += finish.prompt_tokens;
      total_.cached_tokens += finish.cached_tokens;
      total_.prompt_time += finish.prompt_time;
    }
    total_.generated_tokens += finish.generated_tokens;
    total_.reasoning_tokens += finish.reasoning_tokens;
    total_.generation_time += finish.generation_time;
    total_.drafts += finish.drafts;
    total_.accepted_drafts += finish.accepted_drafts;
    calls_ = 0;
  }

  Json LastChunk(const Finish& finish) {
    Json chunk = Chunk(Choice({}, FinishReasonOf(finish)), Json::object());
    EndChoice(finish);
    return chunk;
  }

  Json Envelope(const char* chat_object) const {
    return {{"id", id_},
            {"object", kind_ == Kind::kChat ? chat_object : "text_completion"},
            {"created", absl::ToUnixSeconds(created_)},
            {"model", service_.name()},
            {"system_fingerprint", "motley-" MOTLEY_VERSION},
            {"choices", Json::array()}};
  }

  Json Choice(absl::Span<const Delta> deltas, const Json& finish_reason) const {
    Json choice = {{"index", index_}, {"finish_reason", finish_reason}};
    if (kind_ == Kind::kText) {
      choice["text"] = TextOf(deltas);
      choice["logprobs"] = nullptr;
    }
    if (logprobs() && !deltas.empty()) {
      choice["logprobs"]["content"] =
          LogprobsJson(deltas, service_.tokenizer());
    }
    return choice;
  }

  Json Chunk(Json choice, Json delta) const {
    if (kind_ == Kind::kChat) choice["delta"] = std::move(delta);
    Json json = Envelope("chat.completion.chunk");
    json["choices"].push_back(std::move(choice));
    return json;
  }

  const Service& service_;
  const Kind kind_;
  const Options& options_;
  const std::string id_ = NewId(kind_ == Kind::kChat ? "chatcmpl-" : "cmpl-");
  const absl::Time created_ = absl::Now();
  int index_ = 0;  // Of the choice that is being answered.
  int calls_ = 0;  // In that one.
  Json kept_ = Json::array();
  Finish total_;
};

using Requests = absl::StatusOr<std::vector<Request>>;

}  // namespace

absl::Status ChatCompletions(const Call& call) {
  ASSIGN_OR_RETURN(const Options options, ReadOptions(call, Kind::kChat));
  ChoiceFormat format(call.service, Kind::kChat, options);
  return AnswerEach(call, format, [&options](const Call& live) -> Requests {
    Request request = options.request;
    RETURN_IF_ERROR(live.SetChat(live.body, request));
    std::vector<Request> requests;
    AddChoices(std::move(request), options.answers_per_prompt, requests);
    return requests;
  });
}

absl::Status Completions(const Call& call) {
  ASSIGN_OR_RETURN(const Options options, ReadOptions(call, Kind::kText));
  ASSIGN_OR_RETURN(const std::vector<const Json*> prompts,
                   FindPrompts(call.body));
  RETURN_IF_ERROR(
      CheckTextOptions(call.body, prompts.size() * options.answers_per_prompt));
  ChoiceFormat format(call.service, Kind::kText, options);
  return AnswerEach(call, format, [&](const Call& live) -> Requests {
    std::vector<Request> requests;
    for (const Json* prompt : prompts) {
      // It would wait for the memory that the images before it hold.
      if (prompt->is_object() && prompts.size() > 1) {
        return absl::InvalidArgumentError(
            "A prompt with images cannot be one of several. Send a request for "
            "each.");
      }
      Request request = options.request;
      RETURN_IF_ERROR(ReadTextPrompt(live, *prompt, request));
      AddChoices(std::move(request), options.answers_per_prompt, requests);
    }
    return requests;
  });
}

absl::Status Embed(const Call& call) {
  const Json* format = FindField(call.body, "encoding_format");
  const bool as_base64 = format != nullptr && *format == "base64";
  if (format != nullptr && !as_base64 && *format != "float") {
    return WrongValue("encoding_format", R"("float" or "base64")", *format);
  }
  ASSIGN_OR_RETURN(const EmbeddingRequest request, ReadEmbeddingRequest(call));
  ASSIGN_OR_RETURN(const Embeddings embeddings, call.Embed(request));
  size_t tokens = 0;
  for (const auto& input : request.inputs) tokens += input.size();
  Json reply = {
      {"object", "list"},
      {"model", call.service.name()},
      {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}}};
  Json& data = reply["data"];
  for (const std::vector<float>& values : embeddings) {
    Json entry = {{"object", "embedding"}, {"index", data.size()}};
    entry["embedding"] = as_base64 ? Json(ToBase64(values)) : Json(values);
    data.push_back(std::move(entry));
  }
  call.Reply(reply);
  return absl::OkStatus();
}

}  // namespace motley::openai_dialect
