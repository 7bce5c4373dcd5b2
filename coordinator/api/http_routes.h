#ifndef MOTLEY_COORDINATOR_API_HTTP_ROUTES_H_
#define MOTLEY_COORDINATOR_API_HTTP_ROUTES_H_

#include "absl/strings/string_view.h"
#include "coordinator/api/http.h"
#include "coordinator/api/models.h"

namespace motley {

// Hands each request to the dialect that its path belongs to.
class HttpRoutes final : public HttpHandler {
 public:
  // `models` must outlive the routes.
  explicit HttpRoutes(Models& models) : models_(models) {}

  void Handle(const HttpRequest& request,
              HttpResponder& responder) const override;
  void Refuse(int status, absl::string_view message,
              HttpResponder& responder) const override;

 private:
  Models& models_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_HTTP_ROUTES_H_
