#ifndef MOTLEY_COORDINATOR_API_HTTP_ROUTES_H_
#define MOTLEY_COORDINATOR_API_HTTP_ROUTES_H_

#include "absl/strings/string_view.h"
#include "coordinator/api/http.h"
#include "coordinator/api/service.h"

namespace motley {

// Hands each request to the dialect that its path belongs to.
class HttpRoutes final : public HttpHandler {
 public:
  // `service` must outlive the routes.
  explicit HttpRoutes(const Service& service) : service_(service) {}

  void Handle(const HttpRequest& request,
              HttpResponder& responder) const override;
  void Refuse(int status, absl::string_view message,
              HttpResponder& responder) const override;

 private:
  const Service& service_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_HTTP_ROUTES_H_
