#ifndef MOTLEY_CLI_COMMAND_LINE_H_
#define MOTLEY_CLI_COMMAND_LINE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/commands.h"

namespace motley {

struct CommandLine {
  Command command;
  std::vector<std::string> notices;  // About flags that were dropped.
};

// `arguments` leaves out the program's name. Prints nothing.
absl::StatusOr<CommandLine> ParseCommandLine(
    std::vector<std::string> arguments);

}  // namespace motley

#endif  // MOTLEY_CLI_COMMAND_LINE_H_
