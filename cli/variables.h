// Lets the environment of a llama-server or an Ollama work unchanged.

#ifndef MOTLEY_CLI_VARIABLES_H_
#define MOTLEY_CLI_VARIABLES_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace motley {

using Variables = std::map<std::string, std::string>;

Variables ThisEnvironment();

// One variable, as flags of `motley serve`.
struct VariableFlags {
  std::string name;
  std::vector<std::string> arguments;
};

// Put the result before the command line's `arguments`, so that those win.
// Ollama's come first, and so give way to llama-server's. `notices` gets their
// names, and a line for each variable that does nothing here.
absl::StatusOr<std::vector<VariableFlags>> TranslateVariables(
    const Variables& variables, absl::Span<const std::string> arguments,
    std::vector<std::string>& notices);

}  // namespace motley

#endif  // MOTLEY_CLI_VARIABLES_H_
