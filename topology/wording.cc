#include "topology/wording.h"

#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/units.h"
#include "topology/catalogue.h"
#include "topology/cpu_list.h"

namespace motley {
namespace {

std::string Counted(size_t count, absl::string_view thing) {
  if (count == 0) return "";
  return absl::StrCat(count, " ", thing, count == 1 ? "" : "s");
}

std::string OpsText(const char* kind, double ops_per_second) {
  if (ops_per_second == 0) return "";
  return absl::StrFormat("%s %.3g", kind, ops_per_second / 1e12);
}

}  // namespace

std::string Listed(std::vector<std::string> phrases) {
  std::erase(phrases, "");
  return absl::StrJoin(phrases, ", ");
}

std::string RateText(double bytes_per_second) {
  return absl::StrFormat("%.*f GB/s", bytes_per_second < 1e11 ? 1 : 0,
                         bytes_per_second / 1e9);
}

std::string PcieText(const Pcie& pcie) {
  if (pcie.generation == 0 || pcie.width == 0) return "";
  return absl::StrFormat("PCIe %d.%d x%d", pcie.generation,
                         pcie.generation == 1 ? 1 : 0, pcie.width);
}

std::string RatesText(const DeviceRates& rates) {
  constexpr const char* kOrigins[] = {"guessed", "catalogue", "measured"};
  if (rates.bytes_per_second == 0) return "";
  return absl::StrFormat(
      "reads %s; Tops/s: %s (%s)", RateText(rates.bytes_per_second),
      Listed({OpsText("fp32", rates.fp32_ops_per_second),
              OpsText("fp16", rates.fp16_ops_per_second),
              OpsText("int8", rates.int8_ops_per_second),
              OpsText("tensor", rates.tensor_ops_per_second)}),
      kOrigins[static_cast<int>(rates.origin)]);
}

std::string MemoryAndArchitecture(const Gpu& gpu) {
  return Listed({gpu.memory_bytes > 0 ? FormatBytes(gpu.memory_bytes) : "",
                 gpu.sm > 0
                     ? absl::StrCat(ArchitectureName(gpu.sm), " sm_", gpu.sm)
                     : ""});
}

std::string Summary(const Topology& topology) {
  std::set<int> sockets;
  int cores = 0;
  int threads = 0;
  for (const NumaNode& node : topology.nodes) {
    for (int i = 0; node.socket >= 0 && i < node.sockets; ++i) {
      sockets.insert(node.socket + i);
    }
    cores += node.cores.size();
    for (const CpuCore& core : node.cores) threads += core.cpus.size();
  }
  return Listed(
      {Counted(sockets.size(), "socket"),
       Counted(topology.nodes.size(), "NUMA node"), Counted(cores, "core"),
       topology.usable_cores < cores
           ? absl::StrCat("a quota of ", topology.usable_cores)
           : "",
       Counted(threads, "thread"),
       topology.memory_bytes > 0
           ? FormatBytes(topology.memory_bytes) + " of RAM"
           : "",
       topology.gpus.empty() ? "no card"
                             : Counted(topology.gpus.size(), "card")});
}

std::vector<std::string> CoreLines(const NumaNode& node) {
  constexpr const char* kKinds[] = {"performance core", "efficiency core",
                                    "low-power core"};
  struct Kind {
    int cores = 0;
    std::vector<int> cpus;
  };
  std::map<int, Kind> kinds;
  for (const CpuCore& core : node.cores) {
    Kind& kind = kinds[static_cast<int>(core.kind)];
    ++kind.cores;
    kind.cpus.insert(kind.cpus.end(), core.cpus.begin(), core.cpus.end());
  }
  std::vector<std::string> lines;
  lines.reserve(kinds.size());
  for (const auto& [index, kind] : kinds) {
    const bool plain = index == 0 && kinds.size() == 1;
    lines.push_back(
        absl::StrCat(Counted(kind.cores, plain ? "core" : kKinds[index]),
                     ": CPUs ", FormatCpuList(kind.cpus)));
  }
  return lines;
}

}  // namespace motley
