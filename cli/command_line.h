#ifndef MOTLEY_CLI_COMMAND_LINE_H_
#define MOTLEY_CLI_COMMAND_LINE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/commands.h"
#include "cli/variables.h"

namespace motley {

struct CommandLine {
  Command command;
  // About settings that were dropped or changed.
  std::vector<std::string> notices;
};

// `arguments` leaves out the program's name. `serve` also reads those of
// `variables` that llama-server and Ollama do. Prints nothing.
absl::StatusOr<CommandLine> ParseCommandLine(
    const std::vector<std::string>& arguments, const Variables& variables = {});

}  // namespace motley

#endif  // MOTLEY_CLI_COMMAND_LINE_H_
