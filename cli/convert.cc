#include "model/hub/convert.h"

#include <string>

#include "base/status.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/progress_display.h"

namespace motley {

absl::Status Execute(const ConvertCommand& command) {
  ASSIGN_OR_RETURN(const ConvertedModel model,
                   ConvertModel({.directory = command.directory,
                                 .output = command.output,
                                 .type = command.type,
                                 .name = command.name,
                                 .reporter = ProgressDisplay().reporter()}));
  if (!model.encoder.empty()) Tell("The image encoder is " + model.encoder);
  return Print(model.path + "\n");
}

}  // namespace motley
