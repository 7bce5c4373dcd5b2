#include "topology/complete.h"

#include <algorithm>
#include <utility>

#include "topology/catalogue.h"

namespace motley {
namespace {

void CompleteNodes(Topology& topology) {
  std::vector<NumaNode>& nodes = topology.nodes;
  std::ranges::sort(nodes, {}, &NumaNode::index);
  int cores = 0;
  int64_t memory_bytes = 0;
  for (NumaNode& node : nodes) {
    std::ranges::stable_sort(node.cores, {}, &CpuCore::kind);
    cores += node.cores.size();
    memory_bytes += node.memory_bytes;
    if (node.cores.empty() || node.rates.bytes_per_second > 0) continue;
    EstimateRates(node, std::ranges::count_if(nodes, [&](const auto& other) {
                    return other.socket == node.socket && !other.cores.empty();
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
  for (Gpu& gpu : topology.gpus) {
    if (gpu.rates.bytes_per_second == 0 || gpu.upload_bytes_per_second == 0) {
      EstimateRates(gpu);
    }
  }
  CompleteNodes(topology);
  CompleteLinks(topology);
}

}  // namespace motley
