// The page that a browser gets at "/". Its files are in page/.

#ifndef MOTLEY_COORDINATOR_API_PAGE_ROUTES_H_
#define MOTLEY_COORDINATOR_API_PAGE_ROUTES_H_

#include "absl/status/status.h"
#include "coordinator/api/server_call.h"

namespace motley::page_routes {

// The page for a client that asks for HTML, and else Ollama's sign of life.
absl::Status Root(const ServerCall& call);

// The page's file that `call.parameter` names.
absl::Status File(const ServerCall& call);

// What page/rig.js draws. It is no public API, and loads no model.
absl::Status Rig(const ServerCall& call);

}  // namespace motley::page_routes

#endif  // MOTLEY_COORDINATOR_API_PAGE_ROUTES_H_
