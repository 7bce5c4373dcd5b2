#include "coordinator/api/dialect.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "coordinator/api/text_filters.h"

namespace motley {
namespace {

Json LogprobJson(int32_t token, float logprob, const Tokenizer& tokenizer) {
  // As in the answer, so that a client can line the two up.
  const absl::string_view piece =
      tokenizer.IsControl(token) ? "" : tokenizer.Piece(token);
  Json json;
  json["id"] = token;
  json["token"] = ToValidUtf8(piece);
  json["bytes"] = BytesJson(piece);
  // JSON has no infinity.
  json["logprob"] = std::max(logprob, std::numeric_limits<float>::lowest());
  return json;
}

void AddRate(const std::string& name, int tokens, int timed_tokens,
             absl::Duration time, Json& out) {
  const double ms = absl::ToDoubleMilliseconds(time);
  const bool measured = timed_tokens > 0 && ms > 0;
  out[name + "_n"] = tokens;
  out[name + "_ms"] = ms;
  out[name + "_per_token_ms"] = measured ? ms / timed_tokens : 0;
  out[name + "_per_second"] = measured ? 1e3 * timed_tokens / ms : 0;
}

// The generations of one call. A request that repeats the prompt before it
// starts late, so as to find that in the cache.
class Generations {
 public:
  using Reader = absl::FunctionRef<bool(absl::Span<const Delta>)>;

  Generations(const Service& service, absl::Span<const Request> requests)
      : service_(service), requests_(requests), started_(requests.size()) {}

  absl::Status Start(bool repeats_too) {
    for (size_t i = 0; i < requests_.size(); ++i) {
      const bool repeats =
          i > 0 && requests_[i].prompt == requests_[i - 1].prompt;
      if (started_[i] != nullptr || (repeats && !repeats_too)) continue;
      ASSIGN_OR_RETURN(started_[i], service_.Start(requests_[i]));
    }
    return absl::OkStatus();
  }

  // As Generation::Follow(), for each in turn.
  absl::StatusOr<Finish> Follow(size_t index, Reader reader) {
    if (index > 0) RETURN_IF_ERROR(Start(/*repeats_too=*/true));
    bool cached = index > 0;
    return started_[index]->Follow([&](absl::Span<const Delta> deltas) {
      if (!cached && !deltas.empty() && deltas.back().token) {
        // What cannot be queued now is tried again in its turn.
        Start(/*repeats_too=*/true).IgnoreError();
        cached = true;
      }
      return reader(deltas);
    });
  }

 private:
  const Service& service_;
  const absl::Span<const Request> requests_;
  std::vector<std::unique_ptr<Generation>> started_;
};

absl::Status AnswerWhole(const Call& call, absl::Span<const Request> requests,
                         AnswerFormat& format) {
  Generations generations(call.service, requests);
  RETURN_IF_ERROR(generations.Start(/*repeats_too=*/false));
  for (size_t i = 0; i < requests.size(); ++i) {
    std::vector<Delta> all;
    const auto keep = [&](absl::Span<const Delta> deltas) {
      all.insert(all.end(), deltas.begin(), deltas.end());
      return !call.responder.Abandoned();
    };
    ASSIGN_OR_RETURN(const Finish finish, generations.Follow(i, keep));
    if (i + 1 < requests.size()) {
      format.Keep(all, finish);
    } else {
      call.Reply(format.Whole(all, finish));
    }
  }
  return absl::OkStatus();
}

// Begins a stream at its first bytes. Whatever waits for the engine keeps
// asking whether the client is there, so that is also when a silence is broken.
class LiveStream final : public HttpResponder {
 public:
  LiveStream(HttpResponder& client, AnswerFormat& format)
      : client_(client), format_(format) {}

  bool begun() const { return begun_; }

  void SetHeader(absl::string_view name, absl::string_view value) override {
    client_.SetHeader(name, value);
  }

  void Send(int status, absl::string_view content_type,
            absl::string_view body) override {
    client_.Send(status, content_type, body);
  }

  void BeginStream(absl::string_view content_type) override {
    if (!std::exchange(begun_, true)) client_.BeginStream(content_type);
  }

  void Stream(absl::string_view bytes) override {
    BeginStream(format_.stream_type());
    if (bytes.empty()) return;
    client_.Stream(bytes);
    last_write_ = Clock::now();
  }

  bool Abandoned() override {
    if (absl::FromChrono(Clock::now() - last_write_) >= kKeepAliveInterval) {
      Stream(format_.KeepAlive());
    }
    return client_.Abandoned();
  }

 private:
  using Clock = std::chrono::steady_clock;

  HttpResponder& client_;
  AnswerFormat& format_;
  bool begun_ = false;
  Clock::time_point last_write_ = Clock::now();
};

absl::Status AnswerAsStream(const Call& call,
                            absl::Span<const Request> requests,
                            AnswerFormat& format) {
  Generations generations(call.service, requests);
  RETURN_IF_ERROR(generations.Start(/*repeats_too=*/false));
  HttpResponder& stream = call.responder;
  stream.Stream(format.Opening());
  const auto send = [&](absl::Span<const Delta> deltas) {
    std::string events;
    for (const Delta& delta : deltas) events += format.Next(delta);
    stream.Stream(events);
    return !stream.Abandoned();
  };
  for (size_t i = 0; i < requests.size(); ++i) {
    ASSIGN_OR_RETURN(const Finish finish, generations.Follow(i, send));
    stream.Stream(i + 1 < requests.size() ? format.Parting(finish)
                                          : format.Closing(finish));
  }
  return absl::OkStatus();
}

const char* OpenAiErrorType(int http_status) {
  switch (http_status) {
    case 401:
      return "authentication_error";
    case 403:
      return "permission_error";
    case 404:
      return "not_found_error";
    case 501:
      return "not_supported_error";
    case 503:
      return "unavailable_error";
    default:
      return http_status < 500 ? "invalid_request_error" : "server_error";
  }
}

const char* AnthropicErrorType(int http_status) {
  if (http_status == 413) return "request_too_large";
  if (http_status == 429) return "rate_limit_error";
  if (http_status == 503) return "overloaded_error";
  return http_status < 500 ? OpenAiErrorType(http_status) : "api_error";
}

}  // namespace

void Call::Reply(const Json& reply) const { SendJson(200, reply, responder); }

absl::Status Call::SetChat(const Json& chat, Request& request,
                           Attachments images) const {
  const auto wanted = [this] { return !responder.Abandoned(); };
  return service.SetChat(chat, wanted, request, std::move(images));
}

absl::Status Call::SetPrompt(const PromptText& text, const Attachments& images,
                             Request& request) const {
  return service.SetPrompt(
      text, images, [this] { return !responder.Abandoned(); }, request);
}

absl::StatusOr<Embeddings> Call::Embed(const EmbeddingRequest& request) const {
  return service.Embed(request, [this] { return !responder.Abandoned(); });
}

Protocol ProtocolOf(absl::string_view path) {
  if (absl::StartsWith(path, "/api/")) return Protocol::kOllama;
  return absl::StartsWith(path, "/v1/messages") ? Protocol::kAnthropic
                                                : Protocol::kOpenAi;
}

int HttpStatusOf(const absl::Status& error) {
  switch (error.code()) {
    // Agents repeat a request that gets a 5xx, which cannot help with these.
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kOutOfRange:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kUnimplemented:
      return 501;
    case absl::StatusCode::kResourceExhausted:
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

Json ErrorJson(int http_status, absl::string_view message, Protocol protocol) {
  const std::string text(message);
  if (protocol == Protocol::kOllama) return {{"error", text}};
  if (protocol == Protocol::kAnthropic) {
    return {{"type", "error"},
            {"error",
             {{"type", AnthropicErrorType(http_status)}, {"message", text}}}};
  }
  return {{"error",
           {{"code", http_status},
            {"message", text},
            {"type", OpenAiErrorType(http_status)}}}};
}

Json ErrorJson(const absl::Status& error, Protocol protocol) {
  Json json = ErrorJson(HttpStatusOf(error), error.message(), protocol);
  const std::optional<ContextOverflow> overflow = ContextOverflowOf(error);
  if (overflow && protocol == Protocol::kOpenAi) {
    json["error"]["type"] = "exceed_context_size_error";
    json["error"]["n_prompt_tokens"] = overflow->prompt_tokens;
    json["error"]["n_ctx"] = overflow->context_tokens;
  } else if (overflow && protocol == Protocol::kAnthropic) {
    // Agents look for these words, and then compact their history.
    json["error"]["message"] = absl::StrCat(
        "prompt is too long: ", overflow->prompt_tokens, " tokens > ",
        overflow->context_tokens - 1, " maximum. ", error.message());
  }
  return json;
}

void SendJson(int http_status, const Json& body, HttpResponder& responder) {
  responder.Send(http_status, "application/json; charset=utf-8",
                 DumpJson(body));
}

void SendError(const absl::Status& error, Protocol protocol,
               HttpResponder& responder) {
  SendJson(HttpStatusOf(error), ErrorJson(error, protocol), responder);
}

std::string EventOf(const Json& data) {
  return absl::StrCat("data: ", DumpJson(data), "\n\n");
}

std::string NamedEventOf(const Json& data) {
  return absl::StrCat("event: ", data["type"].get<std::string>(), "\n",
                      EventOf(data));
}

std::string AnswerFormat::Failure(const absl::Status& error) {
  return EventOf(ErrorJson(error));
}

absl::Status Answer(const Call& call, const Request& request,
                    AnswerFormat& format,
                    absl::FunctionRef<absl::Status(const Call&)> set_prompt) {
  return AnswerEach(
      call, format,
      [&](const Call& live) -> absl::StatusOr<std::vector<Request>> {
        RETURN_IF_ERROR(set_prompt(live));
        return std::vector<Request>{request};
      });
}

absl::Status AnswerEach(
    const Call& call, AnswerFormat& format,
    absl::FunctionRef<absl::StatusOr<std::vector<Request>>(const Call&)>
        prepare) {
  bool streams = format.streams_by_default();
  RETURN_IF_ERROR(ReadField(call.body, "stream", streams));
  if (!streams) {
    ASSIGN_OR_RETURN(const std::vector<Request> requests, prepare(call));
    return AnswerWhole(call, requests, format);
  }
  LiveStream stream(call.responder, format);
  const Call live = {call.service, call.body, stream};
  const absl::StatusOr<std::vector<Request>> requests = prepare(live);
  absl::Status status = requests.status();
  if (status.ok()) status = AnswerAsStream(live, *requests, format);
  if (status.ok() || !stream.begun()) return status;
  stream.Stream(format.Failure(status));
  return absl::OkStatus();
}

bool WasCutShort(const Finish& finish) {
  return finish.reason == FinishReason::kMaxTokens ||
         finish.reason == FinishReason::kContextFull;
}

std::string TextOf(absl::Span<const Delta> deltas) {
  std::string text;
  for (const Delta& delta : deltas) text += delta.text;
  return text;
}

std::string ReasoningOf(absl::Span<const Delta> deltas) {
  std::string text;
  for (const Delta& delta : deltas) text += delta.reasoning;
  return text;
}

Json LogprobsJson(absl::Span<const Delta> deltas, const Tokenizer& tokenizer) {
  Json list = Json::array();
  for (const Delta& delta : deltas) {
    if (!delta.token) continue;
    Json entry =
        LogprobJson(delta.token->token, delta.token->logprob, tokenizer);
    Json& top = entry["top_logprobs"] = Json::array();
    for (const TokenLogprob& candidate : delta.token->top) {
      top.push_back(LogprobJson(candidate.token, candidate.logprob, tokenizer));
    }
    list.push_back(std::move(entry));
  }
  return list;
}

Json BytesJson(absl::string_view bytes) {
  return std::vector<uint8_t>(bytes.begin(), bytes.end());
}

Json TimingsJson(const Finish& finish) {
  Json json;
  json["cache_n"] = finish.cached_tokens;
  const int computed = finish.prompt_tokens - finish.cached_tokens;
  AddRate("prompt", computed, computed, finish.prompt_time, json);
  // The first token comes out of the prompt's last step.
  AddRate("predicted", finish.generated_tokens, finish.generated_tokens - 1,
          finish.generation_time, json);
  if (finish.drafts > 0) {
    json["draft_n"] = finish.drafts;
    json["draft_n_accepted"] = finish.accepted_drafts;
  }
  return json;
}

Json PromptProgressJson(const PromptProgress& progress) {
  return {{"total", progress.total_tokens},
          {"cache", progress.cached_tokens},
          {"processed", progress.done_tokens},
          {"time_ms", absl::ToInt64Milliseconds(progress.time)}};
}

}  // namespace motley
