// What the NVIDIA driver says of its cards. NVML is loaded at the first call,
// from $MOTLEY_NVML or else libnvidia-ml.so.1. Nothing here changes a setting,
// and any thread may call.

#ifndef MOTLEY_TOPOLOGY_NVML_H_
#define MOTLEY_TOPOLOGY_NVML_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "topology/topology.h"

namespace motley {

// How a card is running at this moment. What it does not report is 0.
struct CardCondition {
  // The bits of `slowdowns`. NVML has others, which are settings.
  static constexpr uint64_t kIdle = 0x1;
  static constexpr uint64_t kPowerCap = 0x4;
  // Heat, the power supply, or just a change of clocks.
  static constexpr uint64_t kHardware = 0x8;
  static constexpr uint64_t kHeat = 0x20 | 0x40;
  static constexpr uint64_t kPowerBrake = 0x80;

  uint64_t slowdowns = 0;
  int celsius = 0;
  int megahertz = 0;
  int top_megahertz = 0;
  int limit_watts = 0;
  int default_watts = 0;
};

struct DriverCard {
  // Without what only hwloc or the catalogue knows.
  Gpu gpu;
  CardCondition condition;
  std::optional<bool> persistent;
  // For each active NVLink, the bus id at its other end; kNvSwitch for a
  // switch.
  std::vector<std::string> nvlink_peers;
};

inline constexpr char kNvSwitch[] = "switch";

struct Driver {
  std::string version;            // "580.65.06"
  std::vector<DriverCard> cards;  // All that answer, in the order of the bus.
  // For each of the others that this process may use, NVML's reason.
  std::vector<std::string> failures;
};

// NotFound if there is no NVML, and Unavailable with its reason if it does not
// start. A driver that hangs costs 20 s and a thread, and is DeadlineExceeded;
// until it answers, later calls fail so at once.
absl::StatusOr<Driver> AskDriver();

// Fails likewise, but after 2 s, and with Unavailable if the card is lost.
absl::StatusOr<CardCondition> AskCondition(const std::string& uuid);

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_NVML_H_
