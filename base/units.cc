#include "base/units.h"

#include "absl/strings/str_format.h"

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

}  // namespace motley
