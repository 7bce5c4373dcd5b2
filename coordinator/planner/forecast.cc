#include "coordinator/planner/forecast.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace motley {

Workload WorkloadOf(const PlanOptions& options) {
  // The other phase still settles ties.
  constexpr double kSlight = 1e-4;
  return {.prefill_weight = options.optimize == "decode" ? kSlight : 1,
          .decode_weight = options.optimize == "prefill" ? kSlight : 1,
          .fills_slots = options.optimize == "throughput"};
}

void Forecast::Phase::Add(const Time& part, absl::string_view devices) {
  time += part;
  for (int c = 0; c < kCauses; ++c) {
    if (part.seconds[c] <= worst_seconds) continue;
    const auto cause = static_cast<Cause>(c);
    worst_seconds = part.seconds[c];
    worst = absl::StrCat(Describe(cause),
                         cause == Cause::kHosts ? " for " : " on ", devices);
  }
}

std::string Forecast::Phase::bottleneck() const {
  return absl::StrFormat("%s (%.0f%% of the time)", worst,
                         100 * worst_seconds / time.total());
}

absl::string_view Describe(Cause cause) {
  constexpr absl::string_view kNames[kCauses] = {
      "reading memory", "arithmetic", "starting kernels", "transfers",
      "the expert hosts' work"};
  return kNames[static_cast<int>(cause)];
}

}  // namespace motley
