#ifndef MOTLEY_CLI_KEEP_GRPC_H_
#define MOTLEY_CLI_KEEP_GRPC_H_

#include "grpc/grpc.h"

namespace motley {

// Keeps gRPC running until the process ends. Otherwise it shuts down with its
// last server or channel, and if a write has ever had to wait, that may block
// for the rest of a 10 s poll.
inline void KeepGrpcRunning() { grpc_init(); }

}  // namespace motley

#endif  // MOTLEY_CLI_KEEP_GRPC_H_
