#ifndef MOTLEY_CLI_CONNECT_H_
#define MOTLEY_CLI_CONNECT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "cli/client.h"
#include "cli/commands.h"
#include "cli/server.h"

namespace motley {

// Follows an error about a model's name, which may have been meant as a prompt.
inline constexpr char kPromptHint[] = " To ask a question, put -p before it.";

// The server that a `motley run` talks to.
struct Connection {
  std::unique_ptr<Server> own_server;  // Null if it is another process's.
  Client client;
  v1::ModelStatus model;
};

// Takes the server that the command names, or a local one that has its model
// or can load it, or else starts one, pulling the model if need be. Returns
// once it is ready.
absl::StatusOr<Connection> Connect(const RunCommand& command);

}  // namespace motley

#endif  // MOTLEY_CLI_CONNECT_H_
