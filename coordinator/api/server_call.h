#ifndef MOTLEY_COORDINATOR_API_SERVER_CALL_H_
#define MOTLEY_COORDINATOR_API_SERVER_CALL_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "coordinator/api/dialect.h"
#include "coordinator/api/http.h"
#include "coordinator/api/json.h"
#include "coordinator/api/models.h"

namespace motley {

// One call of a route that needs no model, or that decides for itself whether
// it does. A route either replies, or returns an error without having replied.
struct ServerCall {
  void Reply(const Json& reply) const { SendJson(200, reply, responder); }

  // Reads `model`, from the body or else the query, and `keep_alive`. Ollama's
  // routes need the exact name, and also take `options.num_ctx`.
  absl::StatusOr<ModelWish> Wish() const;

  // Gets the model of Wish(), and keeps it while `route` runs.
  absl::Status WithModel(
      absl::FunctionRef<absl::Status(const Call&)> route) const;

  Models& models;
  const HttpRequest& request;
  const Json& body;  // An object, which is empty for GET.
  // What the route's "*" stood for, with its escapes undone.
  std::string parameter;
  HttpResponder& responder;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_SERVER_CALL_H_
