#include "topology/pci.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "absl/strings/str_format.h"

namespace motley {
namespace {

namespace fs = std::filesystem;

// Such as "0x10de" or "8.0 GT/s PCIe". It is 0 for "Unknown", or no file.
double NumberIn(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return std::strtod(word.c_str(), nullptr);
}

// The rates are 2.5, 5, 8, 16, 32 and 64 GT/s.
int GenerationOf(double gigatransfers) {
  if (gigatransfers < 8) return static_cast<int>(gigatransfers / 2.5);
  return std::ilogb(gigatransfers);
}

}  // namespace

std::string BusId(unsigned domain, unsigned bus, unsigned device,
                  unsigned function) {
  return absl::StrFormat("%04x:%02x:%02x.%x", domain, bus, device, function);
}

bool IsEarlierOnBus(absl::string_view a, absl::string_view b) {
  // A domain may have more than four digits.
  return a.size() != b.size() ? a.size() < b.size() : a < b;
}

bool IsNvidiaCard(unsigned vendor, unsigned class_id) {
  return vendor == 0x10de && (class_id == 0x0300 || class_id == 0x0302);
}

std::vector<BusCard> CardsOnBus(const std::string& sysfs) {
  std::vector<BusCard> cards;
  std::error_code absent;
  for (const auto& entry :
       fs::directory_iterator(sysfs + "/bus/pci/devices", absent)) {
    const fs::path& folder = entry.path();
    const auto id = [&](const char* name) {
      return static_cast<int>(NumberIn(folder / name));
    };
    if (!IsNvidiaCard(id("vendor"), id("class") >> 8)) continue;
    // A card that is shared out to virtual machines has a function for each.
    if (fs::is_symlink(folder / "physfn", absent)) continue;
    cards.push_back(
        {.bus_id = folder.filename(),
         .device_id = id("device"),
         .driver = fs::read_symlink(folder / "driver", absent).filename(),
         .best_link = {GenerationOf(NumberIn(folder / "max_link_speed")),
                       id("max_link_width")}});
    // A virtual machine may report 63 or 255.
    if (cards.back().best_link.width > 32) cards.back().best_link = {};
  }
  std::ranges::sort(cards, IsEarlierOnBus, &BusCard::bus_id);
  return cards;
}

std::string SysfsPath() {
  const char* path = std::getenv("MOTLEY_SYSFS");
  return path != nullptr && *path != '\0' ? path : "/sys";
}

}  // namespace motley
