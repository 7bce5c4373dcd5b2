#include "topology/complete.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "topology/catalogue.h"

namespace motley {
namespace {

// Whether it has the rates that every device has, which a plan divides by.
bool IsWhole(const DeviceRates& rates) {
  return rates.bytes_per_second > 0 && rates.fp32_ops_per_second > 0 &&
         rates.peak_bytes_per_second >= rates.bytes_per_second;
}

void CompleteCard(Gpu& gpu) {
  const Gpu given = gpu;
  if (IsWhole(given.rates) && given.upload_bytes_per_second > 0) return;
  EstimateRates(gpu);
  if (IsWhole(given.rates)) gpu.rates = given.rates;
  if (given.upload_bytes_per_second > 0) {
    gpu.upload_bytes_per_second = given.upload_bytes_per_second;
  }
}

// An affinity mask may leave a node no cores, but it keeps its channels. Its
// size tells it from memory of another kind, such as HBM.
bool SharesChannels(const NumaNode& node, const NumaNode& other) {
  return other.socket == node.socket &&
         (!other.cores.empty() ||
          std::abs(other.memory_bytes - node.memory_bytes) <
              node.memory_bytes / 8);
}

void CompleteNodes(Topology& topology) {
  std::vector<NumaNode>& nodes = topology.nodes;
  std::ranges::sort(nodes, {}, &NumaNode::index);
  int cores = 0;
  int64_t memory_bytes = 0;
  for (NumaNode& node : nodes) {
    std::ranges::stable_sort(node.cores, {}, &CpuCore::kind);
    cores += node.cores.size();
    memory_bytes = std::min(memory_bytes + node.memory_bytes, kMaxMemoryBytes);
    const bool whole = IsWhole(node.rates) &&
                       node.rates.int8_ops_per_second > 0 &&
                       node.core_bytes_per_second > 0;
    if (node.cores.empty() || whole) continue;
    EstimateRates(node, std::ranges::count_if(nodes, [&](const auto& other) {
                    return SharesChannels(node, other);
                  }));
  }
  if (topology.usable_cores == 0) topology.usable_cores = cores;
  if (topology.memory_bytes == 0) topology.memory_bytes = memory_bytes;
}

void CompleteLinks(Topology& topology) {
  const int count = topology.gpus.size();
  std::vector<GpuLink> links;
  for (int a = 0; a < count; ++a) {
    for (int b = a + 1; b < count; ++b) {
      const bool near =
          topology.gpus[a].numa_node == topology.gpus[b].numa_node;
      links.push_back({a, b, near ? LinkKind::kHostBridge : LinkKind::kSystem});
    }
  }
  for (const GpuLink& known : topology.links) {
    const int earlier_rows = known.a * (2 * count - known.a - 1) / 2;
    links[earlier_rows + known.b - known.a - 1] = known;
  }
  for (GpuLink& link : links) {
    if (link.bytes_per_second > 0) continue;
    const Gpu& a = topology.gpus[link.a];
    const Gpu& b = topology.gpus[link.b];
    link.bytes_per_second =
        link.kind == LinkKind::kNvLink
            ? link.nvlinks * NvLinkBytesPerSecond(a.sm)
            : std::min(a.upload_bytes_per_second, b.upload_bytes_per_second);
  }
  topology.links = std::move(links);
}

}  // namespace

void Complete(Topology& topology) {
  for (Gpu& gpu : topology.gpus) CompleteCard(gpu);
  CompleteNodes(topology);
  CompleteLinks(topology);
}

}  // namespace motley
