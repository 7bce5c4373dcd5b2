#include "coordinator/api/openai_dialect.h"

#include <random>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/api/conversation.h"

namespace motley::openai_dialect {
namespace {

std::string NewCompletionId() {
  std::random_device random;
  return absl::StrFormat("chatcmpl-%08x%08x%08x", random(), random(), random());
}

const char* FinishReasonOf(const Finish& finish) {
  return finish.reason == FinishReason::kEndToken ||
                 finish.reason == FinishReason::kStopString
             ? "stop"
             : "length";
}

Json UsageJson(const Finish& finish) {
  return {{"completion_tokens", finish.generated_tokens},
          {"prompt_tokens", finish.prompt_tokens},
          {"total_tokens", finish.prompt_tokens + finish.generated_tokens},
          {"prompt_tokens_details", {{"cached_tokens", finish.cached_tokens}}}};
}

absl::Status ReadLogprobs(const Json& body, SamplerSettings& sampler) {
  RETURN_IF_ERROR(ReadField(body, "logprobs", sampler.logprobs));
  RETURN_IF_ERROR(ReadField(body, "top_logprobs", sampler.top_logprobs));
  if (sampler.top_logprobs > 0) sampler.logprobs = true;
  return absl::OkStatus();
}

// How llama-server describes a model to Ollama's clients, which expect every
// one of these fields.
Json OllamaModelJson(const std::string& name) {
  Json model = {{"name", name}, {"model", name}, {"type", "model"}};
  for (const char* key :
       {"modified_at", "size", "digest", "description", "parameters"}) {
    model[key] = "";
  }
  model["tags"] = Json::array({""});
  model["capabilities"] = Json::array({"completion"});
  Json& details = model["details"] = {{"format", "gguf"}};
  for (const char* key :
       {"parent_model", "family", "parameter_size", "quantization_level"}) {
    details[key] = "";
  }
  details["families"] = Json::array({""});
  return model;
}

class ChatFormat final : public AnswerFormat {
 public:
  ChatFormat(const Service& service, bool logprobs, bool include_usage)
      : service_(service), logprobs_(logprobs), include_usage_(include_usage) {}

  Json Whole(absl::Span<const Delta> deltas, const Finish& finish) override {
    Json choice = Choice(deltas, FinishReasonOf(finish));
    choice["message"] = {{"role", "assistant"}, {"content", TextOf(deltas)}};
    Json json = Envelope("chat.completion");
    json["choices"].push_back(std::move(choice));
    json["usage"] = UsageJson(finish);
    json["timings"] = TimingsJson(finish);
    return json;
  }

  std::string Opening() override {
    return EventOf(
        Chunk(Choice({}, nullptr), {{"role", "assistant"}, {"content", ""}}));
  }

  std::string Next(const Delta& delta) override {
    if (delta.text.empty() && !logprobs_) return "";
    return EventOf(
        Chunk(Choice({&delta, 1}, nullptr), {{"content", delta.text}}));
  }

  std::string Closing(const Finish& finish) override {
    std::string events;
    Json last = Chunk(Choice({}, FinishReasonOf(finish)), Json::object());
    if (include_usage_) {
      events = EventOf(last);
      last["choices"].clear();
      last["usage"] = UsageJson(finish);
    }
    last["timings"] = TimingsJson(finish);
    return absl::StrCat(events, EventOf(last), "data: [DONE]\n\n");
  }

 private:
  Json Envelope(const char* object) const {
    return {{"id", id_},
            {"object", object},
            {"created", absl::ToUnixSeconds(created_)},
            {"model", service_.name()},
            {"system_fingerprint", "motley-" MOTLEY_VERSION},
            {"choices", Json::array()}};
  }

  Json Choice(absl::Span<const Delta> deltas, const Json& finish_reason) const {
    Json choice = {{"index", 0}, {"finish_reason", finish_reason}};
    if (logprobs_ && !deltas.empty()) {
      choice["logprobs"]["content"] =
          LogprobsJson(deltas, service_.tokenizer());
    }
    return choice;
  }

  Json Chunk(Json choice, Json delta) const {
    choice["delta"] = std::move(delta);
    Json json = Envelope("chat.completion.chunk");
    json["choices"].push_back(std::move(choice));
    return json;
  }

  const Service& service_;
  const bool logprobs_;
  const bool include_usage_;
  const std::string id_ = NewCompletionId();
  const absl::Time created_ = absl::Now();
};

}  // namespace

absl::Status Models(const Call& call) {
  const EngineInfo& info = call.service.engine().info();
  const Json meta = {
      {"n_vocab", info.vocabulary},          {"n_ctx", info.request_context},
      {"n_ctx_train", info.trained_context}, {"n_embd", info.width},
      {"n_params", info.parameters},         {"size", info.weight_bytes}};
  Json reply = {{"object", "list"}};
  reply["data"].push_back(
      {{"id", call.service.name()},
       {"object", "model"},
       {"created", absl::ToUnixSeconds(call.service.start_time())},
       {"owned_by", "motley"},
       {"meta", meta}});
  reply["models"].push_back(OllamaModelJson(call.service.name()));
  call.Reply(reply);
  return absl::OkStatus();
}

absl::Status ChatCompletions(const Call& call) {
  ASSIGN_OR_RETURN(Request request, ReadRequestOptions(call));
  RETURN_IF_ERROR(ReadLogprobs(call.body, request.sampler));
  bool include_usage = false;
  if (const Json* options = FindField(call.body, "stream_options")) {
    RETURN_IF_ERROR(ReadField(*options, "include_usage", include_usage));
  }
  ASSIGN_OR_RETURN(Json variables, ReadConversation(call.body));
  ASSIGN_OR_RETURN(const PromptText prompt,
                   call.service.RenderChat(std::move(variables)));
  RETURN_IF_ERROR(call.service.CheckPromptBytes(prompt.bytes.size()));
  request.prompt = call.service.EncodePrompt(prompt);
  ChatFormat format(call.service, request.sampler.logprobs, include_usage);
  return Answer(call, request, format);
}

}  // namespace motley::openai_dialect
