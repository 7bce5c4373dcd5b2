#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/units.h"
#include "topology/cpu_list.h"
#include "topology/render.h"
#include "topology/wording.h"

namespace motley {
namespace {

struct Branch {
  std::string title;
  std::vector<std::string> details;
  std::vector<Branch> children;
};

void Draw(const Branch& branch, const std::string& indent, std::string& text) {
  text += branch.title + "\n";
  for (const std::string& detail : branch.details) {
    if (detail.empty()) continue;
    absl::StrAppend(&text, indent, branch.children.empty() ? "  " : "│ ",
                    detail, "\n");
  }
  for (const Branch& child : branch.children) {
    const bool last = &child == &branch.children.back();
    absl::StrAppend(&text, indent, last ? "└─ " : "├─ ");
    Draw(child, indent + (last ? "   " : "│  "), text);
  }
}

std::string Titled(const std::string& title, const std::string& facts) {
  return facts.empty() ? title : absl::StrCat(title, ": ", facts);
}

Branch BranchOf(const Topology& topology, int index) {
  const Gpu& gpu = topology.gpus[index];
  const bool known = gpu.sm > 0 || gpu.rates.origin != RateOrigin::kGuessed;
  const NumaNode* node = topology.FindNode(gpu.numa_node);
  const bool tell_cpus =
      !gpu.cpus.empty() && (node == nullptr || node->cores.empty());
  const std::string pcie = PcieText(gpu.pcie);
  return {
      Titled(absl::StrCat("GPU", index),
             Listed({gpu.name, MemoryAndArchitecture(gpu),
                     gpu.multiprocessors > 0
                         ? absl::StrCat(gpu.multiprocessors, " SMs")
                         : "",
                     gpu.celsius > 0 ? absl::StrCat(gpu.celsius, " °C") : "",
                     tell_cpus ? "near CPUs " + FormatCpuList(gpu.cpus) : ""})),
      {Listed({gpu.bus_id,
               pcie.empty()
                   ? ""
                   : absl::StrFormat("%s (%.4g GB/s), uploads %s", pcie,
                                     gpu.pcie.RawBytesPerSecond() / 1e9,
                                     RateText(gpu.upload_bytes_per_second))}),
       known ? RatesText(gpu.rates) : ""}};
}

Branch TreeOf(const Topology& topology) {
  Branch machine = {Titled("Machine", Summary(topology))};
  std::map<int, size_t> sockets;  // Their places among the machine's children.
  for (const NumaNode& node : topology.nodes) {
    Branch branch = {
        Titled(absl::StrCat("NUMA node ", node.index),
               node.memory_bytes > 0 ? FormatBytes(node.memory_bytes) : ""),
        CoreLines(node)};
    branch.details.push_back(RatesText(node.rates));
    for (int i = 0; i < std::ssize(topology.gpus); ++i) {
      if (topology.gpus[i].numa_node != node.index) continue;
      branch.children.push_back(BranchOf(topology, i));
    }
    if (node.socket >= 0 &&
        sockets.emplace(node.socket, machine.children.size()).second) {
      const int last = node.socket + node.sockets - 1;
      machine.children.push_back(
          {Titled(last == node.socket
                      ? absl::StrCat("Socket ", last)
                      : absl::StrCat("Sockets ", node.socket, "-", last),
                  node.cpu_name)});
    }
    Branch& parent =
        node.socket >= 0 ? machine.children[sockets[node.socket]] : machine;
    parent.children.push_back(std::move(branch));
  }
  for (int i = 0; i < std::ssize(topology.gpus); ++i) {
    if (topology.FindNode(topology.gpus[i].numa_node) != nullptr) continue;
    machine.children.push_back(BranchOf(topology, i));
  }
  return machine;
}

// It ends as nvidia-smi's does, and so can be read back.
std::string MatrixOf(const Topology& topology) {
  const int count = topology.gpus.size();
  std::vector cells(count, std::vector<std::string>(count, "X"));
  for (const GpuLink& link : topology.links) {
    cells[link.a][link.b] = cells[link.b][link.a] = link.Name();
  }
  std::string text = "\n       ";
  for (int b = 0; b < count; ++b) absl::StrAppendFormat(&text, "GPU%-4d", b);
  text += "CPU Affinity  NUMA Affinity\n";
  for (int a = 0; a < count; ++a) {
    const Gpu& gpu = topology.gpus[a];
    absl::StrAppendFormat(&text, "GPU%-4d", a);
    for (const auto& cell : cells[a])
      absl::StrAppendFormat(&text, "%-7s", cell);
    absl::StrAppendFormat(
        &text, "%-13s %s\n", gpu.cpus.empty() ? "N/A" : FormatCpuList(gpu.cpus),
        gpu.numa_node < 0 ? "N/A" : absl::StrCat(gpu.numa_node));
  }
  return text +
         "\nNV#: so many NVLinks. PIX: one switch. PXB: several. PHB: a host "
         "bridge.\nNODE: two host bridges. SYS: two NUMA nodes.\n";
}

}  // namespace

std::string TopologyToText(const Topology& topology) {
  std::string text;
  Draw(TreeOf(topology), "", text);
  if (!topology.links.empty()) text += MatrixOf(topology);
  if (std::ranges::any_of(topology.links, &GpuLink::measured)) text += "\n";
  for (const GpuLink& link : topology.links) {
    if (!link.measured) continue;
    absl::StrAppendFormat(&text, "Measured from GPU%d to GPU%d: %s\n", link.a,
                          link.b, RateText(link.bytes_per_second));
  }
  if (!topology.notes.empty()) text += "\n";
  for (const std::string& note : topology.notes) text += note + "\n";
  return text;
}

}  // namespace motley
