#ifndef MOTLEY_COORDINATOR_API_KEEP_ALIVE_H_
#define MOTLEY_COORDINATOR_API_KEEP_ALIVE_H_

#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace motley {

// Reads a length of time as Ollama writes it: seconds, or with units as in
// "1h30m". A negative one is infinite.
inline std::optional<absl::Duration> ParseKeepAlive(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  absl::Duration time;
  if (double seconds = 0; absl::SimpleAtod(text, &seconds)) {
    if (std::isnan(seconds)) return std::nullopt;
    time = absl::Seconds(seconds);
  } else if (!absl::ParseDuration(text, &time)) {
    return std::nullopt;
  }
  return time < absl::ZeroDuration() ? absl::InfiniteDuration() : time;
}

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_KEEP_ALIVE_H_
