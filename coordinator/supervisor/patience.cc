#include "coordinator/supervisor/patience.h"

#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/status.h"

namespace motley {

absl::StatusOr<absl::Duration> SecondsIn(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  if (text == nullptr || *text == '\0') return absl::Seconds(otherwise);
  double seconds = 0;
  if (absl::SimpleAtod(text, &seconds) && seconds > 0 && seconds <= 3600) {
    return absl::Seconds(seconds);
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is \"%s\". Set it to a number above 0 and up to 3600, or unset it.",
      variable, text));
}

absl::StatusOr<Patience> Patience::FromEnvironment() {
  Patience patience;
  ASSIGN_OR_RETURN(patience.hang, SecondsIn("MOTLEY_HANG_SECONDS", 8));
  ASSIGN_OR_RETURN(patience.step, SecondsIn("MOTLEY_STEP_SECONDS", 120));
  patience.hang = std::max(patience.hang, absl::Milliseconds(100));
  patience.step = std::max(patience.step, patience.hang);
  return patience;
}

}  // namespace motley
