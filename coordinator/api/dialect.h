// What the HTTP dialects share: the wording of errors, and the way an answer
// reaches a client.

#ifndef MOTLEY_COORDINATOR_API_DIALECT_H_
#define MOTLEY_COORDINATOR_API_DIALECT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "coordinator/api/http.h"
#include "coordinator/api/json.h"
#include "coordinator/api/request.h"
#include "coordinator/api/service.h"

namespace motley {

// One call of a route. A route either replies, or returns an error without
// having replied.
struct Call {
  void Reply(const Json& reply) const;

  // Makes `request` answer a conversation. Every dialect translates its own
  // into the form of an OpenAI chat request; see Service::SetChat().
  absl::Status SetChat(const Json& chat, Request& request,
                       Attachments images = {}) const;

  // The service's, for as long as the client is there.
  absl::Status SetPrompt(const PromptText& text, const Attachments& images,
                         Request& request) const;
  absl::StatusOr<Embeddings> Embed(const EmbeddingRequest& request) const;

  const Service& service;
  const Json& body;  // An object.
  HttpResponder& responder;
};

// The three ways to word an error. llama-server's is OpenAI's.
enum class Protocol : uint8_t {
  kOpenAi,     // {"error": {"code", "message", "type"}}
  kAnthropic,  // {"type": "error", "error": {"type", "message"}}
  kOllama,     // {"error": the message}
};

// That of a path's clients, whether or not there is such a route.
Protocol ProtocolOf(absl::string_view path);

// Unauthenticated is 401, PermissionDenied 403, NotFound 404 and Unimplemented
// 501. Any other fault of the request is 400, and what a later try may cure is
// 503.
int HttpStatusOf(const absl::Status& error);

Json ErrorJson(int http_status, absl::string_view message,
               Protocol protocol = Protocol::kOpenAi);
// Words too long a prompt so that each protocol's agents recognize it.
Json ErrorJson(const absl::Status& error,
               Protocol protocol = Protocol::kOpenAi);
void SendJson(int http_status, const Json& body, HttpResponder& responder);
void SendError(const absl::Status& error, Protocol protocol,
               HttpResponder& responder);

// One server-sent event.
std::string EventOf(const Json& data);
// One that is named after the "type" in its data.
std::string NamedEventOf(const Json& data);

// How a dialect words one answer. The defaults are those of OpenAI's chat.
class AnswerFormat {
 public:
  virtual ~AnswerFormat() = default;

  // The reply to a request that does not stream.
  virtual Json Whole(absl::Span<const Delta> deltas, const Finish& finish) = 0;

  virtual bool streams_by_default() const { return false; }
  virtual absl::string_view stream_type() const { return "text/event-stream"; }

  // The parts of a stream, each any number of events. It ends with either
  // Closing() or Failure().
  virtual std::string Opening() { return ""; }
  virtual std::string Next(const Delta& delta) = 0;
  virtual std::string Closing(const Finish& finish) = 0;
  virtual std::string Failure(const absl::Status& error);
  // Breaks a silence, and adds nothing to the answer. While images are encoded,
  // this and Failure() can come before Opening().
  virtual std::string KeepAlive() { return ": keep-alive\n\n"; }

  // Where a call has several answers, each but the last ends with one of these,
  // in place of Whole() or Closing().
  virtual void Keep(absl::Span<const Delta> /*deltas*/,
                    const Finish& /*finish*/) {}
  virtual std::string Parting(const Finish& /*finish*/) { return ""; }
};

// The longest that a stream is silent, give or take a step of an image encoder.
inline constexpr absl::Duration kKeepAliveInterval = absl::Seconds(2);

// Runs `request`, and streams the answer if the body's `stream` says so. First
// `set_prompt` completes `request` through the call that it is given, which
// keeps a stream alive while images are encoded. An error after a stream has
// begun is its last event. Hanging up cancels the request.
absl::Status Answer(const Call& call, const Request& request,
                    AnswerFormat& format,
                    absl::FunctionRef<absl::Status(const Call&)> set_prompt);

// Likewise, for the one or more requests that `prepare` returns. They run
// together, and their answers come one after the other.
absl::Status AnswerEach(
    const Call& call, AnswerFormat& format,
    absl::FunctionRef<absl::StatusOr<std::vector<Request>>(const Call&)>
        prepare);

// Whether it was a limit that ended the answer, and not the model or a stop.
bool WasCutShort(const Finish& finish);

std::string TextOf(absl::Span<const Delta> deltas);
std::string ReasoningOf(absl::Span<const Delta> deltas);
// {"id", "token", "bytes", "logprob", "top_logprobs"} for each token.
Json LogprobsJson(absl::Span<const Delta> deltas, const Tokenizer& tokenizer);
Json BytesJson(absl::string_view bytes);
Json TimingsJson(const Finish& finish);
// {"total", "cache", "processed", "time_ms"}
Json PromptProgressJson(const PromptProgress& progress);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_DIALECT_H_
