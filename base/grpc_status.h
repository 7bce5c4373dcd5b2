// gRPC and Abseil number their status codes alike. Who includes this links
// gRPC.

#ifndef MOTLEY_BASE_GRPC_STATUS_H_
#define MOTLEY_BASE_GRPC_STATUS_H_

#include <string>

#include "absl/status/status.h"
#include "grpcpp/support/status.h"

namespace motley {

inline grpc::Status ToGrpc(const absl::Status& status) {
  // The message travels in a header, which clients limit to 8 KiB once escaped.
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, 2000))};
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()),
          status.error_message()};
}

}  // namespace motley

#endif  // MOTLEY_BASE_GRPC_STATUS_H_
