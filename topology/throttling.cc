#include "topology/throttling.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "glog/logging.h"
#include "topology/pci.h"
#include "topology/wording.h"

namespace motley {

bool HasLoweredLimit(const CardCondition& condition) {
  return condition.limit_watts > 0 &&
         condition.limit_watts < condition.default_watts;
}

std::optional<Throttling> ThrottlingOf(const CardCondition& condition) {
  const bool hot = condition.celsius >= kHotCelsius;
  const auto has = [&](uint64_t bits) {
    return (condition.slowdowns & bits) != 0;
  };
  // Some cards, in laptops above all, give every reason while they rest.
  if (has(CardCondition::kIdle) && !hot && !has(CardCondition::kPowerBrake)) {
    return std::nullopt;
  }
  // A slowdown by the hardware at least halves the clock.
  const bool halved = has(CardCondition::kHardware) &&
                      2 * condition.megahertz <= condition.top_megahertz;
  Throttling found;
  if (has(CardCondition::kHeat) || (halved && hot)) {
    found = {.cause = "heat",
             .remedy =
                 "Give it more air: a passive card needs a fan ducted through "
                 "it. Or lower its power with `sudo nvidia-smi -pl WATTS`."};
  } else if (halved || has(CardCondition::kPowerBrake)) {
    found = {.cause = "its power supply",
             .remedy =
                 "Check its power cables, and that the supply is large "
                 "enough for all cards."};
  } else if (has(CardCondition::kPowerCap) &&
             (HasLoweredLimit(condition) ||
              3 * condition.megahertz < condition.top_megahertz)) {
    found = {.cause = "its power limit",
             .remedy = absl::StrFormat(
                 "The limit is %d W, and the default %d W. If the cooling "
                 "allows, raise it with `sudo nvidia-smi -pl WATTS`.",
                 condition.limit_watts, condition.default_watts),
             .is_fault = false};
  } else {
    return std::nullopt;
  }
  const std::string figures = Listed(
      {condition.celsius > 0 ? absl::StrCat(condition.celsius, " °C") : "",
       condition.top_megahertz > 0
           ? absl::StrFormat("%d of %d MHz", condition.megahertz,
                             condition.top_megahertz)
           : ""});
  found.text = absl::StrCat("throttled by ", found.cause,
                            figures.empty() ? "" : ": ", figures);
  return found;
}

std::optional<Throttling> ThrottlingNow(const std::string& uuid) {
  return ThrottlingOf(AskCondition(uuid).value_or(CardCondition()));
}

int CpuCelsius() {
  namespace fs = std::filesystem;
  int hottest = 0;
  std::error_code error;
  for (fs::directory_iterator sensor(SysfsPath() + "/class/hwmon", error), end;
       !error && sensor != end; sensor.increment(error)) {
    std::string driver;
    std::ifstream(sensor->path() / "name") >> driver;
    if (driver != "coretemp" && driver != "k10temp" && driver != "zenpower" &&
        driver != "cpu_thermal") {
      continue;
    }
    int millidegrees = 0;  // The first is the whole package's.
    std::ifstream(sensor->path() / "temp1_input") >> millidegrees;
    hottest = std::max(hottest, millidegrees / 1000);
  }
  return hottest;
}

std::string ThrottleLog::Note(const std::optional<Throttling>& now,
                              absl::Time time) {
  if (now) {
    last_seen_ = time;
    if (std::exchange(cause_, now->cause) == now->cause) return "";
    return absl::StrCat(now->text, ". ", now->remedy);
  }
  if (cause_.empty() || time - last_seen_ < absl::Minutes(1)) return "";
  cause_.clear();
  return "no longer throttled.";
}

ThrottleWatcher::ThrottleWatcher(std::function<std::vector<Card>()> cards)
    : thread_(&ThrottleWatcher::Watch, this, std::move(cards)) {}

ThrottleWatcher::~ThrottleWatcher() {
  ending_.Notify();
  thread_.join();
}

void ThrottleWatcher::Watch(const std::function<std::vector<Card>()>& cards) {
  std::map<std::string, ThrottleLog> logs;
  while (!ending_.WaitForNotificationWithTimeout(absl::Seconds(1))) {
    for (const Card& card : cards()) {
      const absl::StatusOr<CardCondition> condition = AskCondition(card.uuid);
      if (absl::IsDeadlineExceeded(condition.status())) {
        LOG_FIRST_N(WARNING, 1)
            << "Throttling is not watched while NVML hangs.";
      }
      if (!condition.ok()) continue;
      const std::string news =
          logs[card.uuid].Note(ThrottlingOf(*condition), absl::Now());
      LOG_IF(WARNING, !news.empty()) << card.name << " is " << news;
    }
  }
}

}  // namespace motley
