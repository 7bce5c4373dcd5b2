#include "coordinator/api/openai_dialect.h"

#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "coordinator/api/prompt_fields.h"

namespace motley::openai_dialect {
namespace {

// A chat's answer is a message, and a completion's is bare text.
enum class Kind : uint8_t { kChat, kText };

std::string NewCompletionId(Kind kind) {
  std::random_device random;
  return absl::StrFormat("%s-%08x%08x%08x",
                         kind == Kind::kChat ? "chatcmpl" : "cmpl", random(),
                         random(), random());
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

// Here `logprobs` is the number of candidates.
absl::Status ReadTextLogprobs(const Json& body, SamplerSettings& sampler) {
  const Json* count = FindField(body, "logprobs");
  if (count == nullptr || count->is_boolean()) {
    return ReadLogprobs(body, sampler);
  }
  sampler.logprobs = true;
  return ReadValue(*count, "logprobs", sampler.top_logprobs);
}

absl::Status ReadTextPrompt(const Call& call, Request& request) {
  for (const auto& [key, neutral] :
       {std::pair<const char*, Json>("echo", false), {"best_of", 1}}) {
    const Json* value = FindField(call.body, key);
    if (value != nullptr && *value != neutral) {
      return WrongValue(key, "left out, since it is not supported", *value);
    }
  }
  Infill infill;
  RETURN_IF_ERROR(ReadField(call.body, "suffix", infill.suffix));
  if (infill.suffix.empty()) return ReadPrompt(call, request);
  ASSIGN_OR_RETURN(const Json* prefix, FindPrompt(call.body));
  RETURN_IF_ERROR(ReadValue(*prefix, "prompt", infill.prefix));
  ASSIGN_OR_RETURN(request.prompt, call.service.EncodeInfill(infill));
  return absl::OkStatus();
}

absl::StatusOr<bool> ReadIncludeUsage(const Json& body) {
  bool include_usage = false;
  if (const Json* options = FindField(body, "stream_options")) {
    RETURN_IF_ERROR(ReadField(*options, "include_usage", include_usage));
  }
  return include_usage;
}

// Of little-endian floats, as on every machine that motley runs on.
std::string ToBase64(const std::vector<float>& values) {
  return absl::Base64Escape({reinterpret_cast<const char*>(values.data()),
                             values.size() * sizeof(float)});
}

class ChoiceFormat final : public AnswerFormat {
 public:
  ChoiceFormat(const Service& service, Kind kind, bool logprobs,
               bool include_usage)
      : service_(service),
        kind_(kind),
        logprobs_(logprobs),
        include_usage_(include_usage) {}

  Json Whole(absl::Span<const Delta> deltas, const Finish& finish) override {
    Json choice = Choice(deltas, FinishReasonOf(finish));
    if (kind_ == Kind::kChat) {
      choice["message"] = {{"role", "assistant"}, {"content", TextOf(deltas)}};
    }
    Json json = Envelope("chat.completion");
    json["choices"].push_back(std::move(choice));
    json["usage"] = UsageJson(finish);
    json["timings"] = TimingsJson(finish);
    return json;
  }

  std::string Opening() override {
    if (kind_ == Kind::kText) return "";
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
  Json Envelope(const char* chat_object) const {
    return {{"id", id_},
            {"object", kind_ == Kind::kChat ? chat_object : "text_completion"},
            {"created", absl::ToUnixSeconds(created_)},
            {"model", service_.name()},
            {"system_fingerprint", "motley-" MOTLEY_VERSION},
            {"choices", Json::array()}};
  }

  Json Choice(absl::Span<const Delta> deltas, const Json& finish_reason) const {
    Json choice = {{"index", 0}, {"finish_reason", finish_reason}};
    if (kind_ == Kind::kText) {
      choice["text"] = TextOf(deltas);
      choice["logprobs"] = nullptr;
    }
    if (logprobs_ && !deltas.empty()) {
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
  const bool logprobs_;
  const bool include_usage_;
  const std::string id_ = NewCompletionId(kind_);
  const absl::Time created_ = absl::Now();
};

}  // namespace

absl::Status ChatCompletions(const Call& call) {
  ASSIGN_OR_RETURN(Request request, ReadRequestOptions(call));
  RETURN_IF_ERROR(ReadLogprobs(call.body, request.sampler));
  ASSIGN_OR_RETURN(const bool include_usage, ReadIncludeUsage(call.body));
  RETURN_IF_ERROR(call.SetChat(call.body, request));
  ChoiceFormat format(call.service, Kind::kChat, request.sampler.logprobs,
                      include_usage);
  return Answer(call, request, format);
}

absl::Status Completions(const Call& call) {
  ASSIGN_OR_RETURN(Request request, ReadRequestOptions(call));
  RETURN_IF_ERROR(ReadTextLogprobs(call.body, request.sampler));
  ASSIGN_OR_RETURN(const bool include_usage, ReadIncludeUsage(call.body));
  RETURN_IF_ERROR(ReadTextPrompt(call, request));
  ChoiceFormat format(call.service, Kind::kText, request.sampler.logprobs,
                      include_usage);
  return Answer(call, request, format);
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
