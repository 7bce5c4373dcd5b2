// Puts the flags for access into effect.

#ifndef MOTLEY_CLI_ACCESS_H_
#define MOTLEY_CLI_ACCESS_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "cli/access_options.h"
#include "cli/server_records.h"
#include "coordinator/api/gate.h"
#include "coordinator/api/listener.h"

namespace motley {

// Takes keys out of the arguments, which any user can read, and out of the
// environment, which workers inherit. Call it before there is a second thread.
void HideKeys(absl::Span<char*> arguments);

// Fails if a file is named that has none.
absl::StatusOr<std::vector<std::string>> ReadKeys(const KeyOptions& options);

// For a server that was asked to listen on `host`, and got `http`. It writes
// into `record` what the user's other commands need to get in.
absl::StatusOr<std::unique_ptr<Gate>> OpenGate(const AccessOptions& options,
                                               const std::string& host,
                                               const Endpoint& http,
                                               ServerRecord& record);

// Logs the addresses, and warns of what they leave open.
void AnnouncePorts(const Gate& gate, const Endpoint& http,
                   const Endpoint& grpc);

// Closes the gate. Returns when no request is open, after `seconds`, or at a
// signal that CatchSignals() takes.
void Drain(Gate& gate, int seconds);

}  // namespace motley

#endif  // MOTLEY_CLI_ACCESS_H_
