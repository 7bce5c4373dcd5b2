#include "topology/topology.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "glog/logging.h"

namespace motley {

double Pcie::BytesPerSecond() const {
  // About four fifths of the signalling rate are left after packet headers.
  constexpr std::array kLaneBytesPerSecond = {0.0,    0.2e9, 0.4e9, 0.75e9,
                                              1.56e9, 3.1e9, 6.2e9};
  const int last = kLaneBytesPerSecond.size() - 1;
  return width * kLaneBytesPerSecond[std::clamp(generation, 0, last)];
}

double Pcie::RawBytesPerSecond() const {
  if (generation <= 2) return 0.25e9 * generation * width;
  return std::ldexp(1e9 * 128 / 130, generation - 3) * width;
}

std::string GpuLink::Name() const {
  switch (kind) {
    case LinkKind::kNvLink:
      return absl::StrCat("NV", nvlinks);
    case LinkKind::kSwitch:
      return "PIX";
    case LinkKind::kSwitches:
      return "PXB";
    case LinkKind::kHostBridge:
      return "PHB";
    case LinkKind::kNode:
      return "NODE";
    case LinkKind::kSystem:
      break;
  }
  return "SYS";
}

const GpuLink& Topology::LinkBetween(int a, int b) const {
  const auto link = std::ranges::find_if(links, [&](const GpuLink& each) {
    return each.a == std::min(a, b) && each.b == std::max(a, b);
  });
  CHECK(link != links.end()) << "No link between cards " << a << " and " << b;
  return *link;
}

const Gpu* Topology::FindGpu(absl::string_view uuid) const {
  const auto gpu = std::ranges::find_if(
      gpus, [&](const Gpu& each) { return each.uuid == uuid; });
  return uuid.empty() || gpu == gpus.end() ? nullptr : &*gpu;
}

const NumaNode* Topology::FindNode(int index) const {
  const auto node = std::ranges::find(nodes, index, &NumaNode::index);
  return node == nodes.end() ? nullptr : &*node;
}

}  // namespace motley
