// Cards that run below their speed, for heat or for want of power, and how hot
// the CPUs are.

#ifndef MOTLEY_TOPOLOGY_THROTTLING_H_
#define MOTLEY_TOPOLOGY_THROTTLING_H_

#include <functional>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "topology/nvml.h"

namespace motley {

// From here on, a card is close to slowing down for heat.
inline constexpr int kHotCelsius = 80;

bool HasLoweredLimit(const CardCondition& condition);

struct Throttling {
  std::string cause;  // "heat", "its power supply" or "its power limit"
  std::string text;   // "throttled by heat: 91 °C, 405 of 1328 MHz"
  std::string remedy;
  bool is_fault = true;  // Rather than a setting.
};

// Any busy card touches its power limit, and a T4 then has under half its top
// clock. So that counts only if the limit was lowered, or if it costs two
// thirds of the clock. An idle card that is not hot is never throttled.
std::optional<Throttling> ThrottlingOf(const CardCondition& condition);

// Of a card on this machine, at this moment.
std::optional<Throttling> ThrottlingNow(const std::string& uuid);

// Of this machine's hottest CPU, or 0 if the kernel knows of no sensor.
int CpuCelsius();

// Turns a card's readings into few lines for the log: one when throttling
// begins or changes its cause, and one when it has stayed away for a minute.
class ThrottleLog {
 public:
  // Empty if there is nothing new.
  std::string Note(const std::optional<Throttling>& now, absl::Time time);

 private:
  std::string cause_;
  absl::Time last_seen_;
};

// Logs the throttling of cards, from a thread of its own, while it lives.
class ThrottleWatcher {
 public:
  struct Card {
    std::string name;
    std::string uuid;
  };

  // Asks `cards` every second for those of this machine that are in use.
  explicit ThrottleWatcher(std::function<std::vector<Card>()> cards);
  ~ThrottleWatcher();

 private:
  void Watch(const std::function<std::vector<Card>()>& cards);

  absl::Notification ending_;
  std::thread thread_;
};

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_THROTTLING_H_
