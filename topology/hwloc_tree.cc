#include "topology/hwloc_tree.h"

#include <hwloc.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/units.h"
#include "topology/catalogue.h"
#include "topology/complete.h"
#include "topology/pci.h"

namespace motley {
namespace {

using Tree = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;
using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap NewBitmap() { return {hwloc_bitmap_alloc_full(), hwloc_bitmap_free}; }

// Of this machine if `xml` is null. Null if hwloc fails.
Tree Load(const std::string* xml, hwloc_type_filter_e io) {
  hwloc_topology_t raw = nullptr;
  const bool started = hwloc_topology_init(&raw) == 0;
  Tree tree(raw, hwloc_topology_destroy);
  // To find the devices below a card, hwloc's plugins would start CUDA and
  // OpenCL in this process, and connect to X displays, which can hang.
  const hwloc_type_filter_e below =
      xml != nullptr ? io : HWLOC_TYPE_FILTER_KEEP_NONE;
  if (!started || hwloc_topology_set_io_types_filter(raw, io) != 0 ||
      hwloc_topology_set_type_filter(raw, HWLOC_OBJ_OS_DEVICE, below) != 0 ||
      (xml != nullptr &&
       hwloc_topology_set_xmlbuffer(raw, xml->c_str(), xml->size() + 1) != 0) ||
      hwloc_topology_load(raw) != 0) {
    tree.reset();
  }
  return tree;
}

std::vector<hwloc_obj_t> All(hwloc_topology_t tree, hwloc_obj_type_t type) {
  std::vector<hwloc_obj_t> objects;
  for (hwloc_obj_t object = nullptr;
       (object = hwloc_get_next_obj_by_type(tree, type, object)) != nullptr;) {
    objects.push_back(object);
  }
  return objects;
}

// Of `object` or the nearest above it that has it. hwloc writes only ASCII.
std::string InfoOf(hwloc_obj_t object, const char* name) {
  for (; object != nullptr; object = object->parent) {
    const char* value = hwloc_obj_get_info_by_name(object, name);
    if (value == nullptr) continue;
    std::string text(absl::StripAsciiWhitespace(value));
    std::erase_if(text, [](char c) { return !absl::ascii_isprint(c); });
    return text;
  }
  return "";
}

// Firmware also ranks equal cores, by which can boost a little higher. So it
// takes a type, or a much lower clock, to make one an efficiency core.
std::map<int, CoreKind> KindsOfCpus(hwloc_topology_t tree) {
  std::map<int, CoreKind> kinds;
  std::map<std::string, double> highest;
  const int count = hwloc_cpukinds_get_nr(tree, 0);
  // Twice, since the first round finds the highest figures.
  for (int turn = 0; turn < 2 * count; ++turn) {
    const Bitmap cpus = NewBitmap();
    int rank = -1;
    unsigned facts = 0;
    hwloc_info_s* fact = nullptr;
    hwloc_cpukinds_get_info(tree, turn % count, cpus.get(), &rank, &facts,
                            &fact, 0);
    bool slow = facts == 0 && rank >= 0 && rank < count - 1;
    std::string type;
    for (; facts > 0; --facts, ++fact) {
      const std::string name = fact->name;
      if (name == "CoreType") type = fact->value;
      if (name != "FrequencyMaxMHz" && name != "LinuxCapacity") continue;
      const double figure = std::strtod(fact->value, nullptr);
      highest[name] = std::max(highest[name], figure);
      slow |= figure < 0.8 * highest[name];
    }
    CoreKind kind = slow ? CoreKind::kEfficiency : CoreKind::kPerformance;
    if (type == "IntelCore") kind = CoreKind::kPerformance;
    if (type == "IntelAtom") kind = CoreKind::kEfficiency;
    if (type == "IntelLowPower") kind = CoreKind::kLowPower;
    for (hwloc_obj_t pu : All(tree, HWLOC_OBJ_PU)) {
      if (hwloc_bitmap_isset(cpus.get(), pu->os_index) != 0) {
        kinds[pu->os_index] = kind;
      }
    }
  }
  return kinds;
}

// Memory with no CPUs of its own, such as HBM or CXL, lists others' as well.
hwloc_obj_t HomeOf(hwloc_obj_t pu) {
  hwloc_obj_t above = pu;
  while (above->parent != nullptr && above->memory_first_child == nullptr) {
    above = above->parent;
  }
  while (above != nullptr && above->type != HWLOC_OBJ_NUMANODE) {
    above = above->memory_first_child;
  }
  return above;
}

std::vector<NumaNode> NodesOf(hwloc_topology_t tree,
                              hwloc_const_bitmap_t allowed) {
  std::map<int, CoreKind> kinds = KindsOfCpus(tree);
  std::vector<NumaNode> nodes;
  for (hwloc_obj_t object : All(tree, HWLOC_OBJ_NUMANODE)) {
    NumaNode& node = nodes.emplace_back();
    node.index = object->os_index;
    node.memory_bytes = object->attr->numanode.local_memory;
    std::set<int> sockets;
    hwloc_obj_t last_core = nullptr;
    for (hwloc_obj_t pu : All(tree, HWLOC_OBJ_PU)) {
      if (hwloc_bitmap_isset(object->cpuset, pu->os_index) == 0) continue;
      hwloc_obj_t package =
          hwloc_get_ancestor_obj_by_type(tree, HWLOC_OBJ_PACKAGE, pu);
      sockets.insert(package == nullptr ? 0 : package->logical_index);
      if (node.cpu_name.empty()) node.cpu_name = InfoOf(pu, "CPUModel");
      if (HomeOf(pu) != object ||
          hwloc_bitmap_isset(allowed, pu->os_index) == 0) {
        continue;
      }
      hwloc_obj_t core =
          hwloc_get_ancestor_obj_by_type(tree, HWLOC_OBJ_CORE, pu);
      if (core == nullptr || core != last_core) {
        node.cores.push_back({.kind = kinds[pu->os_index]});
      }
      node.cores.back().cpus.push_back(pu->os_index);
      last_core = core;
    }
    node.socket = sockets.empty() ? -1 : *sockets.begin();
    node.sockets = std::max<int>(sockets.size(), 1);
  }
  return nodes;
}

// hwloc keeps only the product. Idling keeps the width, so the widest is taken.
Pcie LinkWithRate(double bytes_per_second) {
  for (int width = 16; width >= 1; width /= 2) {
    for (int generation = 1; generation <= 6; ++generation) {
      const Pcie link = {generation, width};
      if (std::abs(link.RawBytesPerSecond() / bytes_per_second - 1) < 0.01) {
        return link;
      }
    }
  }
  return {};
}

// CUDA, OpenCL and NVML each hang a device of their own below a card.
void ReadWhatDriversSay(hwloc_obj_t pci, Gpu& gpu) {
  for (hwloc_obj_t os = pci->io_first_child; os != nullptr;
       os = os->next_sibling) {
    if (gpu.name.empty()) gpu.name = InfoOf(os, "GPUModel");
    if (gpu.uuid.empty()) gpu.uuid = InfoOf(os, "NVIDIAUUID");
    const auto number = [&](const char* name) {
      return std::clamp(std::strtol(InfoOf(os, name).c_str(), nullptr, 10), 0L,
                        1L << 30);
    };
    gpu.memory_bytes =
        std::max({gpu.memory_bytes, kKiB * number("CUDAGlobalMemorySize"),
                  kKiB * number("OpenCLGlobalMemorySize")});
    gpu.multiprocessors =
        std::max<int64_t>({gpu.multiprocessors, number("CUDAMultiProcessors"),
                           number("OpenCLComputeUnits")});
  }
}

// The PCI database's "GP100GL [Tesla P100 PCIe 16GB]" has the chip's name
// first.
std::string NameWithoutDriver(hwloc_obj_t pci) {
  const int device = pci->attr->pcidev.device_id;
  if (const auto known = CatalogueGpuWithPciId(device)) return known->name;
  const char* own = hwloc_obj_get_info_by_name(pci, "PCIDevice");
  if (own == nullptr) return absl::StrFormat("NVIDIA 10de:%04x", device);
  const std::string name = InfoOf(pci, "PCIDevice");
  const size_t start = name.find('[') + 1;
  return name.substr(start, name.find(']') - start);
}

Gpu GpuOf(hwloc_topology_t tree, hwloc_obj_t pci) {
  const auto& bus = pci->attr->pcidev;
  Gpu gpu = {.bus_id = BusId(bus.domain, bus.bus, bus.dev, bus.func),
             .sm = SmOfPciDevice(bus.device_id),
             .pcie = LinkWithRate(1e9 * bus.linkspeed)};
  ReadWhatDriversSay(pci, gpu);
  if (gpu.name.empty()) gpu.name = NameWithoutDriver(pci);

  hwloc_const_cpuset_t near = hwloc_get_non_io_ancestor_obj(tree, pci)->cpuset;
  std::set<int> homes;
  for (hwloc_obj_t pu : All(tree, HWLOC_OBJ_PU)) {
    if (hwloc_bitmap_isset(near, pu->os_index) == 0) continue;
    gpu.cpus.push_back(pu->os_index);
    if (HomeOf(pu) != nullptr) homes.insert(HomeOf(pu)->os_index);
  }
  std::ranges::sort(gpu.cpus);
  // A cgroup may have left the card's node its memory but no CPU.
  hwloc_const_nodeset_t own = hwloc_get_non_io_ancestor_obj(tree, pci)->nodeset;
  if (hwloc_bitmap_weight(own) == 1) homes = {hwloc_bitmap_first(own)};
  // A virtual machine hangs its cards on no node in particular.
  if (homes.size() == 1) gpu.numa_node = *homes.begin();
  return gpu;
}

// A switch is two levels of bridges: one upstream port, and several downstream.
LinkKind KindOfLink(hwloc_topology_t tree, hwloc_obj_t a, hwloc_obj_t b) {
  constexpr int kStepsToOwnSwitch = 2;
  int steps_of_a = 1;
  for (hwloc_obj_t up = a->parent; up->type == HWLOC_OBJ_BRIDGE;
       up = up->parent, ++steps_of_a) {
    int steps_of_b = 1;
    hwloc_obj_t other = b->parent;
    for (; other != nullptr && other != up; other = other->parent) ++steps_of_b;
    if (other == nullptr) continue;
    if (up->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST) {
      return LinkKind::kHostBridge;
    }
    return std::max(steps_of_a, steps_of_b) <= kStepsToOwnSwitch
               ? LinkKind::kSwitch
               : LinkKind::kSwitches;
  }
  hwloc_obj_t above_a = hwloc_get_non_io_ancestor_obj(tree, a);
  hwloc_obj_t above_b = hwloc_get_non_io_ancestor_obj(tree, b);
  return hwloc_bitmap_isequal(above_a->nodeset, above_b->nodeset) != 0
             ? LinkKind::kNode
             : LinkKind::kSystem;
}

// In MB/s. Some versions of hwloc count twice the rate for Ampere and Hopper.
// That shows in the `total` of a card's links, which is then more than it has.
double RateOfOneNvLink(const Gpu& gpu, double total) {
  if (gpu.sm == 60) return 20'000;
  if (gpu.sm >= 100) return 50'000;
  const int most = NvLinksOf(gpu);
  const bool doubled = gpu.sm >= 80 && most > 0 && total > 25'000 * most;
  return doubled ? 50'000 : 25'000;
}

// The matrix has a row for each card, and also for CPUs and switches.
void ApplyNvLinks(hwloc_topology_t tree, const std::vector<hwloc_obj_t>& cards,
                  Topology& topology) {
  unsigned found = 1;
  hwloc_distances_s* matrix = nullptr;
  if (hwloc_distances_get_by_name(tree, "NVLinkBandwidth", &found, &matrix,
                                  0) != 0 ||
      found == 0) {
    return;
  }
  constexpr int kSwitch = -1;
  const auto end_of = [&](unsigned row) -> int {
    hwloc_obj_t object = matrix->objs[row];
    if (object->type == HWLOC_OBJ_OS_DEVICE) object = object->parent;
    const int card = std::ranges::find(cards, object) - cards.begin();
    // A switch may have a blank id. IBM's devices are ports of the CPU.
    constexpr int kIbm = 0x1014;
    const bool is_switch = card == std::ssize(cards) &&
                           object->type == HWLOC_OBJ_PCI_DEVICE &&
                           object->attr->pcidev.vendor_id != kIbm;
    return is_switch ? kSwitch : card;
  };
  std::map<std::pair<int, int>, double> rates;
  std::map<int, double> totals;
  for (unsigned from = 0; from < matrix->nbobjs; ++from) {
    for (unsigned to = 0; to < matrix->nbobjs; ++to) {
      if (from == to) continue;
      const double rate = matrix->values[from * matrix->nbobjs + to];
      rates[{end_of(from), end_of(to)}] += rate;
      totals[end_of(from)] += rate;
    }
  }
  hwloc_distances_release(tree, matrix);
  for (GpuLink& link : topology.links) {
    const double switched =
        std::min(rates[{link.a, kSwitch}], rates[{link.b, kSwitch}]);
    const double rate = std::max(rates[{link.a, link.b}], switched);
    link.nvlinks =
        std::lround(std::min(rate, 1e7) /
                    RateOfOneNvLink(topology.gpus[link.a], totals[link.a]));
    if (link.nvlinks > 0) link.kind = LinkKind::kNvLink;
  }
}

Topology Read(hwloc_topology_t tree, hwloc_const_bitmap_t allowed) {
  Topology topology = {.nodes = NodesOf(tree, allowed)};
  std::map<std::tuple<unsigned, int, int, int>, hwloc_obj_t> by_bus;
  for (hwloc_obj_t pci : All(tree, HWLOC_OBJ_PCI_DEVICE)) {
    const auto& bus = pci->attr->pcidev;
    if (!IsNvidiaCard(bus.vendor_id, bus.class_id)) continue;
    by_bus[{bus.domain, bus.bus, bus.dev, bus.func}] = pci;
  }
  std::vector<hwloc_obj_t> cards;
  for (const auto& [place, pci] : by_bus) {
    const int own = cards.size();
    if (own == kMaxGpus) break;
    for (int other = 0; other < own; ++other) {
      topology.links.push_back(
          {other, own, KindOfLink(tree, cards[other], pci)});
    }
    cards.push_back(pci);
    topology.gpus.push_back(GpuOf(tree, pci));
  }
  ApplyNvLinks(tree, cards, topology);
  return topology;
}

// hwloc trusts its files: a damaged one can crash it, or keep it busy for ever.
bool LoadsSafely(const std::string& xml) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit none = {};
    setrlimit(RLIMIT_CORE, &none);
    close(STDERR_FILENO);
    alarm(10);
    const Tree tree = Load(&xml, HWLOC_TYPE_FILTER_KEEP_ALL);
    if (tree != nullptr) Read(tree.get(), NewBitmap().get());
    _exit(tree == nullptr ? EXIT_FAILURE : EXIT_SUCCESS);
  }
  int status = 0;
  while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR)
    continue;
  return status == 0;
}

}  // namespace

Topology AskHwloc(bool with_cards) {
  const Tree tree = Load(nullptr, with_cards ? HWLOC_TYPE_FILTER_KEEP_IMPORTANT
                                             : HWLOC_TYPE_FILTER_KEEP_NONE);
  if (tree == nullptr) return {};
  const Bitmap allowed = NewBitmap();
  if (hwloc_get_cpubind(tree.get(), allowed.get(), HWLOC_CPUBIND_THREAD) != 0) {
    hwloc_bitmap_fill(allowed.get());
  }
  return Read(tree.get(), allowed.get());
}

absl::StatusOr<Topology> ParseHwlocXml(std::string text) {
  // hwloc's own parser takes neither comments nor carriage returns.
  std::erase(text, '\r');
  for (size_t at = 0; (at = text.find("<!--", at)) != std::string::npos;) {
    const size_t end = text.find("-->", at);
    text.erase(at, end == std::string::npos ? end : end + 3 - at);
  }
  constexpr absl::string_view kEnd = "</topology>";
  const size_t begin = text.find("<topology");
  const size_t end = text.find(kEnd.data(), begin);
  if (end == std::string::npos) {
    return absl::DataLossError(
        "The hwloc XML is cut short. Export it again with `lstopo FILE.xml`.");
  }
  const std::string xml = text.substr(begin, end + kEnd.size() - begin) + "\n";

  if (LoadsSafely(xml)) {
    if (const Tree tree = Load(&xml, HWLOC_TYPE_FILTER_KEEP_ALL)) {
      return Read(tree.get(), NewBitmap().get());
    }
  }
  constexpr absl::string_view kVersioned = "<topology version=\"";
  const double version = absl::StartsWith(xml, kVersioned)
                             ? std::strtod(&xml[kVersioned.size()], nullptr)
                             : 1;
  if (version >= 3) {
    return absl::UnimplementedError(absl::StrFormat(
        "It is in hwloc's XML format %.1f, and the hwloc here reads only "
        "formats 1 and 2. Export it with the lstopo of hwloc 2, or run `motley "
        "topology --json` on that machine.",
        version));
  }
  return absl::DataLossError(
      "hwloc cannot read this XML. Export it again with `lstopo FILE.xml`.");
}

}  // namespace motley
