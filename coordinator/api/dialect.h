// What the HTTP dialects share: the fields that llama-server reads on all of
// its routes, and the way an answer reaches a client.

#ifndef MOTLEY_COORDINATOR_API_DIALECT_H_
#define MOTLEY_COORDINATOR_API_DIALECT_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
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
  // into the form of an OpenAI chat request; see ReadConversation().
  absl::Status SetChat(const Json& chat, Request& request) const;

  // The service's, for as long as the client is there.
  absl::Status SetPrompt(const PromptText& text, const Attachments& images,
                         Request& request) const;
  absl::StatusOr<Embeddings> Embed(const EmbeddingRequest& request) const;

  const Service& service;
  const Json& body;  // An object.
  HttpResponder& responder;
};

int HttpStatusOf(const absl::Status& error);
// {"error": {"code", "message", "type"}}
Json ErrorJson(int http_status, absl::string_view message);
// Likewise. That of too long a prompt also has "n_prompt_tokens" and "n_ctx".
Json ErrorJson(const absl::Status& error);
void SendJson(int http_status, const Json& body, HttpResponder& responder);

// One server-sent event.
std::string EventOf(const Json& data);

// How a dialect words one answer.
class AnswerFormat {
 public:
  virtual ~AnswerFormat() = default;

  // The reply to a request that does not stream.
  virtual Json Whole(absl::Span<const Delta> deltas, const Finish& finish) = 0;

  // The parts of a stream, each any number of events.
  virtual std::string Opening() { return ""; }
  virtual std::string Next(const Delta& delta) = 0;
  virtual std::string Closing(const Finish& finish) = 0;
};

// Runs `request`, and streams the answer if the body says so. An error after a
// stream has begun is its last event. Hanging up cancels the request.
absl::Status Answer(const Call& call, const Request& request,
                    AnswerFormat& format);

// Reads a token id that must be in the vocabulary.
absl::StatusOr<int32_t> ReadToken(const Json& value, absl::string_view name,
                                  const Tokenizer& tokenizer);

// Reads everything but the prompt. Refuses a field that asks for what motley
// cannot do, where ignoring it would change the answer.
absl::StatusOr<Request> ReadRequestOptions(const Call& call);

std::string TextOf(absl::Span<const Delta> deltas);
// {"id", "token", "bytes", "logprob", "top_logprobs"} for each token.
Json LogprobsJson(absl::Span<const Delta> deltas, const Tokenizer& tokenizer);
Json BytesJson(absl::string_view bytes);
Json TimingsJson(const Finish& finish);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_DIALECT_H_
