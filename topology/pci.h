// NVIDIA's cards as the kernel sees them, with or without a driver.

#ifndef MOTLEY_TOPOLOGY_PCI_H_
#define MOTLEY_TOPOLOGY_PCI_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "topology/topology.h"

namespace motley {

// "0000:04:00.0".
std::string BusId(unsigned domain, unsigned bus, unsigned device,
                  unsigned function = 0);
bool IsEarlierOnBus(absl::string_view a, absl::string_view b);

// `class_id` is the class and subclass, such as 0x0302. A card's sound device,
// an NVSwitch and another maker's display chip are no cards.
bool IsNvidiaCard(unsigned vendor, unsigned class_id);

struct BusCard {
  std::string bus_id;
  int device_id = 0;
  std::string driver;  // The kernel module that has it; empty if none does.
  Pcie best_link;      // What the card could do in any slot.
};

// In the order of the bus. `sysfs` is where that is mounted.
std::vector<BusCard> CardsOnBus(const std::string& sysfs);

// $MOTLEY_SYSFS, or else /sys.
std::string SysfsPath();

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_PCI_H_
