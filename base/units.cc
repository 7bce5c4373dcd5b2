#include "base/units.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace motley {

std::string FormatBytes(int64_t bytes) {
  if (bytes < kKiB) return absl::StrFormat("%d bytes", bytes);
  auto value = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    value /= 1024;
    if (value < 1023.95) return absl::StrFormat("%.1f %s", value, unit);
  }
  return absl::StrFormat("%.1f TiB", value / 1024);
}

std::optional<int64_t> ParseBytes(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(std::string(text));
  absl::string_view rest = absl::StripAsciiWhitespace(lower);
  const bool says_bytes =
      absl::ConsumeSuffix(&rest, "ib") || absl::ConsumeSuffix(&rest, "b");
  int power = says_bytes ? 0 : 2;
  for (int i = 1; const char* prefix : {"k", "m", "g", "t"}) {
    if (absl::ConsumeSuffix(&rest, prefix)) {
      power = i;
      break;
    }
    ++i;
  }
  double value = 0;
  if (!absl::SimpleAtod(rest, &value)) return std::nullopt;
  value = std::ldexp(value, 10 * power);
  if (value >= 0 && value < 0x1p60) return static_cast<int64_t>(value);
  return std::nullopt;
}

}  // namespace motley
