#include <cstdlib>
#include <string>
#include <variant>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "base/logging.h"
#include "cli/access.h"
#include "cli/command_line.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace motley {

absl::Status Execute(const PrintCommand& command) {
  return Print(command.text);
}

}  // namespace motley

int main(int argc, char** argv) {
  constexpr int kWrongUsage = 2;
  motley::InitLogging("motley");
  const absl::StatusOr<motley::CommandLine> line = motley::ParseCommandLine(
      {argv + 1, argv + argc}, motley::ThisEnvironment());
  motley::HideKeys(absl::MakeSpan(argv, argc));
  if (!line.ok()) {
    motley::Tell(absl::StrCat("motley: ", line.status().message(),
                              "\nAdd --help to see the usage."));
    return kWrongUsage;
  }
  for (const std::string& notice : line->notices) motley::Tell(notice);
  const absl::Status status =
      std::visit([](const auto& command) { return motley::Execute(command); },
                 line->command);
  if (status.ok()) return EXIT_SUCCESS;
  motley::Tell(absl::StrCat("motley: ", status.message()));
  return EXIT_FAILURE;
}
