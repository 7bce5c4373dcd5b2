#ifndef MOTLEY_COORDINATOR_API_HTTP_CONNECTION_H_
#define MOTLEY_COORDINATOR_API_HTTP_CONNECTION_H_

#include "absl/strings/string_view.h"
#include "base/file_descriptor.h"
#include "coordinator/api/http.h"

namespace motley {

// Speaks HTTP/1.0 and 1.1 on a non-blocking socket until the client is done,
// stalls for a minute, or `stop` becomes readable.
void ServeHttpConnection(FileDescriptor socket, const FileDescriptor& stop,
                         const HttpHandler& handler);

// Answers 503 without waiting for the request, or for anything else.
void TurnAwayHttpConnection(FileDescriptor socket, absl::string_view reason,
                            const HttpHandler& handler);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_HTTP_CONNECTION_H_
