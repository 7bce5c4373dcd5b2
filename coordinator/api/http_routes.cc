#include "coordinator/api/http_routes.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "coordinator/api/dialect.h"
#include "coordinator/api/llama_dialect.h"
#include "coordinator/api/openai_dialect.h"

namespace motley {
namespace {

struct HttpRoute {
  absl::string_view method;
  absl::string_view path;
  absl::Status (*handle)(const Call&);
};

constexpr HttpRoute kRoutes[] = {
    {"GET", "/health", llama_dialect::Health},
    {"GET", "/v1/health", llama_dialect::Health},
    {"POST", "/completion", llama_dialect::Completion},
    {"POST", "/completions", llama_dialect::Completion},
    {"POST", "/infill", llama_dialect::FillIn},
    {"POST", "/embedding", llama_dialect::Embed},
    {"POST", "/embeddings", llama_dialect::Embed},
    {"POST", "/tokenize", llama_dialect::Tokenize},
    {"POST", "/detokenize", llama_dialect::Detokenize},
    {"POST", "/apply-template", llama_dialect::ApplyTemplate},
    {"GET", "/models", openai_dialect::Models},
    {"GET", "/v1/models", openai_dialect::Models},
    {"POST", "/chat/completions", openai_dialect::ChatCompletions},
    {"POST", "/v1/chat/completions", openai_dialect::ChatCompletions},
    {"POST", "/v1/completions", openai_dialect::Completions},
    {"POST", "/v1/embeddings", openai_dialect::Embed},
};

absl::Status Run(const HttpRoute& route, const Service& service,
                 const HttpRequest& request, HttpResponder& responder) {
  // The content type is not looked at: `curl -d` calls JSON a form.
  Json body = Json::object();
  if (route.method == "POST") {
    ASSIGN_OR_RETURN(body, ParseJsonObject(request.body, "The body"));
  }
  return route.handle({service, body, responder});
}

}  // namespace

void HttpRoutes::Handle(const HttpRequest& request,
                        HttpResponder& responder) const {
  const HttpRoute* route = std::ranges::find(
      kRoutes, absl::string_view(request.path), &HttpRoute::path);
  if (route == std::end(kRoutes)) {
    Refuse(404,
           absl::StrCat("There is no route ", request.path,
                        ". Chat is at POST /v1/chat/completions."),
           responder);
  } else if (route->method !=
             (request.method == "HEAD" ? "GET" : request.method)) {
    Refuse(405, absl::StrCat("Use ", route->method, " for ", route->path, "."),
           responder);
  } else if (const absl::Status status =
                 Run(*route, service_, request, responder);
             !status.ok()) {
    SendJson(HttpStatusOf(status), ErrorJson(status), responder);
  }
}

void HttpRoutes::Refuse(int status, absl::string_view message,
                        HttpResponder& responder) const {
  SendJson(status, ErrorJson(status, message), responder);
}

}  // namespace motley
