#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "base/units.h"
#include "topology/catalogue.h"
#include "topology/complete.h"
#include "topology/sources.h"

namespace motley {
namespace {

constexpr int64_t kDefaultMemoryBytes = 32 * kGiB;
constexpr int kMaxSockets = 16;

// A slot can only slow a card's link.
bool ApplyDetail(absl::string_view detail, Gpu& gpu) {
  unsigned number = 0;
  if (absl::ConsumePrefix(&detail, "x")) {
    if (!absl::SimpleAtoi(detail, &number)) return false;
    gpu.pcie.width = std::min<unsigned>(gpu.pcie.width, number);
    return number <= 16 && std::has_single_bit(number);
  }
  if (absl::ConsumePrefix(&detail, "gen")) {
    if (!absl::SimpleAtoi(detail, &number)) return false;
    gpu.pcie.generation = std::min<unsigned>(gpu.pcie.generation, number);
    return number >= 1 && number <= 6;
  }
  // A bare number could be either a width or a size.
  if (absl::SimpleAtoi(detail, &number)) return false;
  gpu.memory_bytes = ParseBytes(std::string(detail)).value_or(0);
  return gpu.memory_bytes > 0;
}

absl::StatusOr<Gpu> ParseCard(absl::string_view entry) {
  const std::vector<std::string> parts =
      absl::StrSplit(absl::AsciiStrToLower(entry), ':');
  std::optional<Gpu> gpu = CatalogueGpu(parts[0]);
  if (!gpu) {
    return absl::NotFoundError(absl::StrFormat(
        "--cards: \"%s\" is not in the catalogue. Take the nearest of these, "
        "and give its memory as in p40:12G: %s.",
        entry, absl::StrJoin(CatalogueGpuNames(), ", ")));
  }
  for (size_t i = 1; i < parts.size(); ++i) {
    if (ApplyDetail(absl::StripAsciiWhitespace(parts[i]), *gpu)) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "--cards: \":%s\" in \"%s\" is not understood. After a card's name may "
        "come its link's width (:x1, :x2, :x4, :x8 or :x16), its generation "
        "(:gen1 to :gen6) and its memory (such as :8G).",
        parts[i], entry));
  }
  gpu->upload_bytes_per_second = gpu->pcie.BytesPerSecond();
  return *gpu;
}

absl::Status ReplaceSockets(const std::vector<std::string>& names,
                            Topology& topology) {
  // Keeping the indices keeps the cards on their nodes.
  std::vector<int> indices;
  indices.reserve(topology.nodes.size());
  for (const NumaNode& node : topology.nodes) indices.push_back(node.index);
  const bool keep = indices.size() == names.size();
  topology.nodes.clear();
  topology.usable_cores = 0;
  int first_cpu = 0;
  for (int socket = 0; socket < std::ssize(names); ++socket) {
    std::optional<NumaNode> node = CatalogueCpu(names[socket]);
    if (!node) {
      return absl::NotFoundError(absl::StrFormat(
          "--cpu: \"%s\" is not in the catalogue. Take the nearest of: %s.",
          names[socket], absl::StrJoin(CatalogueCpuNames(), ", ")));
    }
    node->index = keep ? indices[socket] : socket;
    node->socket = socket;
    for (CpuCore& core : node->cores) {
      for (int& cpu : core.cpus) cpu += first_cpu;
    }
    first_cpu = node->cores.back().cpus.back() + 1;
    topology.nodes.push_back(*std::move(node));
  }
  for (Gpu& gpu : topology.gpus) gpu.cpus.clear();
  return absl::OkStatus();
}

absl::Status ReplaceCards(const std::vector<std::string>& entries,
                          Topology& topology) {
  if (entries.size() != topology.gpus.size()) {
    topology.gpus.assign(entries.size(), Gpu());
    topology.links.clear();
  }
  for (size_t i = 0; i < entries.size(); ++i) {
    ASSIGN_OR_RETURN(Gpu gpu, ParseCard(entries[i]));
    gpu.numa_node = topology.gpus[i].numa_node;
    gpu.cpus = topology.gpus[i].cpus;
    topology.gpus[i] = std::move(gpu);
  }
  for (GpuLink& link : topology.links) {
    link = {link.a, link.b, link.kind, link.nvlinks};
  }
  return absl::OkStatus();
}

// Those that are on none of its nodes.
void DealCards(Topology& topology) {
  const size_t count = topology.gpus.size();
  for (size_t i = 0; i < count; ++i) {
    Gpu& gpu = topology.gpus[i];
    if (topology.FindNode(gpu.numa_node) != nullptr) continue;
    gpu.numa_node = topology.nodes[i * topology.nodes.size() / count].index;
  }
}

// Consumer cards have a bridge for two. Pascal and Volta boards divide each
// card's links among the others, and later ones have a switch.
absl::Status JoinByNvLink(Topology& topology) {
  std::map<int, std::vector<int>> by_sm;
  for (int i = 0; i < std::ssize(topology.gpus); ++i) {
    const Gpu& gpu = topology.gpus[i];
    if (NvLinksOf(gpu) > 0) by_sm[gpu.sm].push_back(i);
  }
  const size_t before = topology.links.size();
  for (const auto& [sm, cards] : by_sm) {
    const int count = cards.size();
    const bool bridged = sm == 75 || sm == 86;
    const int peers = sm <= 70 ? count - 1 : 1;
    for (int a = 0; a < count; ++a) {
      for (int b = a + 1; b < count; ++b) {
        if (bridged && a / 2 != b / 2) continue;
        const int links = NvLinksOf(topology.gpus[cards[a]]) / peers;
        topology.links.push_back(
            {cards[a], cards[b], LinkKind::kNvLink, std::max(links, 1)});
      }
    }
  }
  if (topology.links.size() > before) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "--nvlink has nothing to join. It takes two cards of one kind that has "
      "it, such as p100, v100, rtx2080ti, rtx3090 or a100.");
}

}  // namespace

absl::StatusOr<Topology> ImagineTopology(const ImaginedRig& rig) {
  return ImagineTopology(rig, Topology());
}

absl::StatusOr<Topology> ImagineTopology(const ImaginedRig& rig,
                                         Topology base) {
  if (std::ssize(rig.cards) > kMaxGpus || std::ssize(rig.cpus) > kMaxSockets) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "Name at most %d cards and %d CPUs.", kMaxGpus, kMaxSockets));
  }
  if (rig.memory_bytes.value_or(1) <= 0) {
    return absl::InvalidArgumentError("--ram must be a size such as 64G.");
  }
  const bool has_cores = std::ranges::any_of(
      base.nodes, [](const NumaNode& node) { return !node.cores.empty(); });
  std::vector<std::string> cpus = rig.cpus;
  if (cpus.empty() && !has_cores) {
    cpus.assign(std::max<size_t>(base.nodes.size(), 1),
                std::string(kDefaultCpu));
  }
  if (!cpus.empty()) RETURN_IF_ERROR(ReplaceSockets(cpus, base));
  if (!cpus.empty() || rig.memory_bytes || base.memory_bytes == 0) {
    if (base.memory_bytes == 0) base.memory_bytes = kDefaultMemoryBytes;
    base.memory_bytes = rig.memory_bytes.value_or(base.memory_bytes);
    for (NumaNode& node : base.nodes) {
      node.memory_bytes = base.memory_bytes / std::ssize(base.nodes);
    }
  }
  if (!rig.cards.empty()) RETURN_IF_ERROR(ReplaceCards(rig.cards, base));
  DealCards(base);
  if (rig.nvlink) RETURN_IF_ERROR(JoinByNvLink(base));
  Complete(base);
  return base;
}

}  // namespace motley
