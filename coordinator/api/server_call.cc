#include "coordinator/api/server_call.h"

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "coordinator/api/held_stream.h"
#include "coordinator/api/keep_alive.h"
#include "coordinator/api/url_escapes.h"

namespace motley {
namespace {

std::string ModelInQuery(absl::string_view query) {
  for (absl::string_view field : absl::StrSplit(query, '&')) {
    if (absl::ConsumePrefix(&field, "model=")) return UnescapeUrl(field);
  }
  return "";
}

absl::Status ReadKeepAlive(const Json& body, ModelWish& wish) {
  const Json* value = FindField(body, "keep_alive");
  if (value == nullptr || *value == Json("")) return absl::OkStatus();
  wish.keep_alive = ParseKeepAlive(
      value->is_string() ? value->get<std::string>() : DumpJson(*value));
  if (wish.keep_alive) return absl::OkStatus();
  return WrongValue("keep_alive", "seconds, or a time such as \"5m\"", *value);
}

absl::Status ReadOllamaWish(const Json& body, ModelWish& wish) {
  wish.exact = true;
  // Older clients say `name`.
  RETURN_IF_ERROR(ReadField(body, "model", wish.name));
  if (wish.name.empty()) RETURN_IF_ERROR(ReadField(body, "name", wish.name));
  if (wish.name.empty()) {
    return absl::InvalidArgumentError(
        "`model` is required. GET /api/tags lists the names.");
  }
  if (const Json* options = FindField(body, "options")) {
    int tokens = 0;
    RETURN_IF_ERROR(ReadField(*options, "num_ctx", tokens));
    if (tokens > 0) wish.context_tokens = tokens;
  }
  return ReadKeepAlive(body, wish);
}

}  // namespace

absl::StatusOr<ModelWish> ServerCall::Wish() const {
  ModelWish wish = {.name = ModelInQuery(request.query),
                    .only_looks = request.method != "POST"};
  if (ProtocolOf(request.path) == Protocol::kOllama) {
    RETURN_IF_ERROR(ReadOllamaWish(body, wish));
  } else {
    // llama-server reads neither, so nothing in them is an error.
    ReadField(body, "model", wish.name).IgnoreError();
    ReadKeepAlive(body, wish).IgnoreError();
  }
  wish.name = std::string(absl::StripAsciiWhitespace(wish.name));
  return wish;
}

absl::Status ServerCall::WithModel(
    absl::FunctionRef<absl::Status(const Call&)> route) const {
  ASSIGN_OR_RETURN(const ModelWish wish, Wish());
  HeldStream held(responder, request.path, body);
  const absl::StatusOr<ModelLease> service =
      models.Acquire(wish, [&] { return held.Hold(); });
  return held.End(service.ok() ? route({**service, body, held})
                               : service.status());
}

}  // namespace motley
