#include "coordinator/api/http_routes.h"

#include <string>
#include <variant>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "coordinator/api/anthropic_dialect.h"
#include "coordinator/api/dialect.h"
#include "coordinator/api/llama_dialect.h"
#include "coordinator/api/metrics.h"
#include "coordinator/api/model_routes.h"
#include "coordinator/api/ollama_dialect.h"
#include "coordinator/api/openai_dialect.h"
#include "coordinator/api/page_routes.h"
#include "coordinator/api/responses_dialect.h"
#include "coordinator/api/server_call.h"
#include "coordinator/api/url_escapes.h"

namespace motley {
namespace {

using ModelRoute = absl::Status (*)(const Call&);
using ServerRoute = absl::Status (*)(const ServerCall&);

struct HttpRoute {
  absl::string_view method;  // GET also takes HEAD, and "*" takes any.
  absl::string_view path;    // A last "*" stands for all that follows.
  std::variant<ModelRoute, ServerRoute> handle;
};

// The first that fits is taken.
constexpr HttpRoute kRoutes[] = {
    // The server and its models.
    {"GET", "/health", model_routes::Health},
    {"GET", "/v1/health", model_routes::Health},
    {"GET", "/models", model_routes::List},
    {"GET", "/v1/models", model_routes::List},
    {"GET", "/v1/models/*", model_routes::Retrieve},
    {"GET", "/api/version", model_routes::Version},
    {"GET", "/api/tags", model_routes::Tags},
    {"GET", "/api/ps", model_routes::Running},
    {"POST", "/api/show", model_routes::Show},
    {"POST", "/api/pull", model_routes::Pull},
    {"POST", "/api/copy", model_routes::Copy},
    {"DELETE", "/api/delete", model_routes::Delete},
    {"*", "/api/create", model_routes::Create},
    {"*", "/api/blobs/*", model_routes::Create},
    {"*", "/api/push", model_routes::Push},
    {"*", "/rerank", model_routes::Rerank},
    {"*", "/reranking", model_routes::Rerank},
    {"*", "/v1/rerank", model_routes::Rerank},
    {"*", "/v1/reranking", model_routes::Rerank},

    // For browsers and for Prometheus.
    {"GET", "/", page_routes::Root},
    {"GET", "/page/*", page_routes::File},
    {"GET", "/rig", page_routes::Rig},
    {"GET", "/metrics", Metrics},

    // llama-server's.
    {"POST", "/completion", llama_dialect::Completion},
    {"POST", "/completions", llama_dialect::Completion},
    {"POST", "/infill", llama_dialect::FillIn},
    {"POST", "/embedding", llama_dialect::Embed},
    {"POST", "/embeddings", llama_dialect::Embed},
    {"POST", "/tokenize", llama_dialect::Tokenize},
    {"POST", "/detokenize", llama_dialect::Detokenize},
    {"POST", "/apply-template", llama_dialect::ApplyTemplate},
    {"GET", "/props", llama_dialect::Props},
    {"GET", "/slots", llama_dialect::Slots},
    {"*", "/slots/*", llama_dialect::SlotAction},

    // OpenAI's.
    {"POST", "/chat/completions", openai_dialect::ChatCompletions},
    {"POST", "/v1/chat/completions", openai_dialect::ChatCompletions},
    {"POST", "/v1/completions", openai_dialect::Completions},
    {"POST", "/v1/embeddings", openai_dialect::Embed},
    {"POST", "/responses", responses_dialect::Respond},
    {"POST", "/v1/responses", responses_dialect::Respond},
    {"POST", "/v1/responses/input_tokens", responses_dialect::CountTokens},

    // Anthropic's.
    {"POST", "/v1/messages", anthropic_dialect::Messages},
    {"POST", "/v1/messages/count_tokens", anthropic_dialect::CountTokens},

    // Ollama's that run a model.
    {"POST", "/api/chat", ollama_dialect::Chat},
    {"POST", "/api/generate", ollama_dialect::Generate},
    {"POST", "/api/embed", ollama_dialect::Embed},
    {"POST", "/api/embeddings", ollama_dialect::EmbedOne},
};

bool TakesPath(const HttpRoute& route, absl::string_view path) {
  absl::string_view prefix = route.path;
  return absl::ConsumeSuffix(&prefix, "*") ? absl::StartsWith(path, prefix)
                                           : path == route.path;
}

absl::Status Run(const HttpRoute& route, Models& models,
                 const HttpRequest& request, HttpResponder& responder) {
  // The content type is not looked at: `curl -d` calls JSON a form.
  Json body = Json::object();
  if (route.method == "POST" || route.method == "DELETE") {
    ASSIGN_OR_RETURN(body, ParseJsonObject(request.body, "The body"));
  }
  ServerCall call = {models, request, body, "", responder};
  if (route.path.back() == '*') {
    call.parameter = UnescapeUrl(request.path.substr(route.path.size() - 1));
  }
  if (const ModelRoute* handle = std::get_if<ModelRoute>(&route.handle)) {
    return call.WithModel(*handle);
  }
  return std::get<ServerRoute>(route.handle)(call);
}

}  // namespace

void HttpRoutes::Handle(const HttpRequest& request,
                        HttpResponder& responder) const {
  absl::string_view method = request.method;
  if (method == "HEAD") method = "GET";
  std::vector<absl::string_view> other_methods;
  for (const HttpRoute& route : kRoutes) {
    if (!TakesPath(route, request.path)) continue;
    if (route.method != method && route.method != "*") {
      other_methods.push_back(route.method);
      continue;
    }
    const absl::Status status = Run(route, models_, request, responder);
    if (!status.ok()) SendError(status, ProtocolOf(request.path), responder);
    return;
  }
  const Protocol protocol = ProtocolOf(request.path);
  if (other_methods.empty()) {
    SendError(absl::NotFoundError(
                  absl::StrCat("There is no route ", request.path,
                               ". Chat is at POST /v1/chat/completions.")),
              protocol, responder);
    return;
  }
  responder.SetHeader("Allow", absl::StrJoin(other_methods, ", "));
  const std::string message = absl::StrCat(
      "Use ", absl::StrJoin(other_methods, " or "), " for ", request.path, ".");
  SendJson(405, ErrorJson(405, message, protocol), responder);
}

void HttpRoutes::Refuse(int status, absl::string_view message,
                        HttpResponder& responder) const {
  SendJson(status, ErrorJson(status, message, ProtocolOf(responder.path())),
           responder);
}

}  // namespace motley
