#include "coordinator/planner/offer.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

namespace motley {

std::string Offer::NameOf(absl::string_view device) const {
  return absl::StrCat(host, host.empty() ? "" : "/", device);
}

bool Offer::Lends(absl::string_view device) const {
  return devices.empty() || absl::c_linear_search(devices, device);
}

absl::StatusOr<Place> PlaceOf(absl::string_view entry, Offers offers,
                              absl::string_view flag) {
  const size_t slash = entry.find('/');
  const bool bare = slash == absl::string_view::npos;
  if (bare && (IsDevice(entry, "cpu") || IsDevice(entry, "cuda"))) {
    return Place{0, std::string(entry)};
  }
  std::vector<absl::string_view> hosts;
  for (int machine = 1; machine < std::ssize(offers); ++machine) {
    hosts.emplace_back(offers[machine].host);
    if (absl::EqualsIgnoreCase(hosts.back(), entry.substr(0, slash))) {
      return Place{machine, bare ? "" : std::string(entry.substr(slash + 1))};
    }
  }
  if (hosts.empty()) {
    if (bare) return Place{0, std::string(entry)};
    return absl::InvalidArgumentError(absl::StrFormat(
        "%s names %s, on another host. Pass --listen-workers and "
        "--expect-workers, so that it can join.",
        flag, entry));
  }
  if (bare && IsDevice(entry, "none")) return Place{0, std::string(entry)};
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s names %s, but the hosts that have joined are: %s. Write HOST/DEVICE, "
      "such as %s/cpu, or a device alone for this machine's.",
      flag, entry, absl::StrJoin(hosts, ", "), hosts.front()));
}

bool IsDevice(absl::string_view name, absl::string_view kind) {
  if (!absl::StartsWithIgnoreCase(name, kind)) return false;
  name.remove_prefix(kind.size());
  absl::ConsumePrefix(&name, ":");
  return std::ranges::all_of(name, absl::ascii_isdigit);
}

}  // namespace motley
