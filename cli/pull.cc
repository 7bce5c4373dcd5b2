#include "model/hub/pull.h"

#include <string>

#include "base/status.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/progress_display.h"

namespace motley {

absl::Status Execute(const PullCommand& command) {
  ASSIGN_OR_RETURN(const std::string path,
                   PullModel({command.model, ProgressDisplay().reporter()}));
  return Print(path + "\n");
}

}  // namespace motley
