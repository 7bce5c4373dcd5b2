#include "topology/discover.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "topology/catalogue.h"
#include "topology/complete.h"
#include "topology/hwloc_tree.h"
#include "topology/profile.h"
#include "topology/sources.h"

namespace motley {
namespace {

// For when hwloc sees nothing: which CPUs are siblings is then not known.
NumaNode PlainNode(const Machine& machine) {
  NumaNode node = {.memory_bytes = machine.memory_bytes};
  std::vector<int> cpus;
  for (const Machine::Node& each : machine.nodes) {
    cpus.insert(cpus.end(), each.cpus.begin(), each.cpus.end());
  }
  for (int i = 0; i < machine.cores; ++i) {
    node.cores.push_back({.cpus = {i < std::ssize(cpus) ? cpus[i] : i}});
  }
  return node;
}

int NvLinksBetween(const DriverCard& a, const DriverCard& b) {
  const int direct = std::ranges::count(a.nvlink_peers, b.gpu.bus_id);
  const int switched = std::min(std::ranges::count(a.nvlink_peers, kNvSwitch),
                                std::ranges::count(b.nvlink_peers, kNvSwitch));
  return std::max(direct, switched);
}

void AddCards(const Topology& tree, const std::vector<DriverCard>& cards,
              Topology& topology) {
  std::vector<size_t> places;  // In tree.gpus, or its size.
  for (const DriverCard& card : cards) {
    Gpu& gpu = topology.gpus.emplace_back(card.gpu);
    const auto seen = std::ranges::find(tree.gpus, gpu.bus_id, &Gpu::bus_id);
    places.push_back(seen - tree.gpus.begin());
    if (seen != tree.gpus.end()) {
      gpu.numa_node = seen->numa_node;
      gpu.cpus = seen->cpus;
    } else if (topology.nodes.size() == 1) {
      gpu.numa_node = topology.nodes[0].index;
    }
  }
  for (int a = 0; a < std::ssize(cards); ++a) {
    for (int b = a + 1; b < std::ssize(cards); ++b) {
      if (const int links = NvLinksBetween(cards[a], cards[b]); links > 0) {
        topology.links.push_back({a, b, LinkKind::kNvLink, links});
      } else if (places[a] < places[b] && places[b] < tree.gpus.size()) {
        const GpuLink& link = tree.LinkBetween(places[a], places[b]);
        topology.links.push_back({a, b, link.kind, link.nvlinks});
      }
    }
  }
}

// `uuids` may be null.
Topology Discover(const std::vector<std::string>* uuids) {
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
  // Waking the driver can take seconds.
  const bool none =
      uuids != nullptr
          ? uuids->empty()
          : variable != nullptr && (*variable == '\0' || *variable == '-');
  const Driver driver = none ? Driver() : AskDriver().value_or(Driver());
  std::vector<std::string> visible;
  if (uuids != nullptr) {
    visible = *uuids;
  } else if (variable != nullptr) {
    const char* order = std::getenv("CUDA_DEVICE_ORDER");
    visible = VisibleUuids(driver, variable,
                           absl::NullSafeStringView(order) == "PCI_BUS_ID");
  } else {
    for (const auto& card : driver.cards) visible.push_back(card.gpu.uuid);
  }
  Topology topology =
      Join(AskHwloc(!visible.empty()), driver, visible, ThisMachine());
  ApplyStoredProfile(topology);
  return topology;
}

}  // namespace

std::vector<std::string> VisibleUuids(const Driver& driver,
                                      absl::string_view variable,
                                      bool in_bus_order) {
  std::vector<Gpu> gpus;
  for (const auto& card : driver.cards)
    EstimateRates(gpus.emplace_back(card.gpu));
  if (!in_bus_order) {
    std::ranges::stable_sort(gpus, std::greater(), [](const Gpu& gpu) {
      return gpu.rates.fp32_ops_per_second;
    });
  }
  std::vector<std::string> uuids;
  for (absl::string_view entry : absl::StrSplit(variable, ',')) {
    entry = absl::StripAsciiWhitespace(entry);
    std::vector<std::string> named;
    for (size_t i = 0; i < gpus.size(); ++i) {
      if (entry == std::to_string(i) ||
          (absl::StartsWith(entry, "GPU-") &&
           absl::StartsWith(gpus[i].uuid, entry))) {
        named.push_back(gpus[i].uuid);
      }
    }
    if (named.size() != 1) break;
    uuids.push_back(named[0]);
  }
  return uuids;
}

Topology Join(const Topology& tree, const Driver& driver,
              const std::vector<std::string>& visible, const Machine& machine) {
  Topology topology = {.nodes = tree.nodes,
                       .memory_bytes = machine.memory_bytes,
                       .swap_bytes = machine.swap_bytes};
  if (std::ranges::all_of(
          tree.nodes, [](const auto& node) { return node.cores.empty(); })) {
    topology.nodes = {PlainNode(machine)};
  }
  std::vector<DriverCard> cards = driver.cards;
  const size_t hidden = std::erase_if(cards, [&](const DriverCard& card) {
    return std::ranges::count(visible, card.gpu.uuid) == 0;
  });
  AddCards(tree, cards, topology);
  Complete(topology);
  topology.usable_cores = std::min(topology.usable_cores, machine.cores);
  if (hidden > 0) {
    topology.notes.push_back(
        absl::StrFormat("CUDA_VISIBLE_DEVICES hides %d of the %d cards.",
                        hidden, driver.cards.size()));
  }
  return topology;
}

Topology ThisTopology() { return Discover(nullptr); }

Topology ThisTopology(const std::vector<std::string>& visible_uuids) {
  return Discover(&visible_uuids);
}

}  // namespace motley
