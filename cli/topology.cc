#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "base/atomic_file.h"
#include "base/status.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/probes.h"
#include "coordinator/supervisor/card_probe.h"
#include "topology/json.h"
#include "topology/pci.h"
#include "topology/profile.h"
#include "topology/render.h"
#include "topology/sources.h"

namespace motley {
namespace {

absl::Status MeasureLinks(const internal::CardList& cards, Topology& topology) {
  absl::Status failure;
  if (topology.links.empty()) return failure;
  if (const absl::Status nccl = FindNccl(); !nccl.ok()) {
    Tell(absl::StrCat("Links are not measured. ", nccl.message()));
    return failure;
  }
  for (GpuLink& link : topology.links) {
    const internal::Card* a = UsableCard(cards, topology.gpus[link.a]);
    const internal::Card* b = UsableCard(cards, topology.gpus[link.b]);
    if (a == nullptr || b == nullptr) continue;
    const std::string name = absl::StrFormat("GPU%d to GPU%d", link.a, link.b);
    Tell("Measuring " + name);
    const absl::StatusOr<double> rate = ProbeLink(*a, *b);
    failure.Update(WithContext(rate.status(), name));
    link.measured = rate.ok();
    // Without the link, rows go through the host's memory.
    link.bytes_per_second =
        rate.value_or(std::min(topology.gpus[link.a].upload_bytes_per_second,
                               topology.gpus[link.b].upload_bytes_per_second));
  }
  return failure;
}

// Only CUDA knows for certain what CUDA_VISIBLE_DEVICES names.
Topology Discover(const internal::CardList& cards) {
  std::vector<std::string> uuids;
  for (const internal::Card& card : cards.cards()) uuids.push_back(card.uuid());
  const bool chosen = std::getenv("CUDA_VISIBLE_DEVICES") != nullptr;
  Topology topology =
      chosen && !uuids.empty() ? ThisTopology(uuids) : ThisTopology();
  const size_t on_bus = CardsOnBus(SysfsPath()).size();
  if (!chosen && on_bus > topology.gpus.size()) {
    topology.notes.push_back(absl::StrFormat(
        "The driver shows %d of the %d NVIDIA cards on the bus; `motley "
        "doctor` says why.",
        topology.gpus.size(), on_bus));
  }
  return topology;
}

absl::Status Show(const TopologyCommand& command, const Topology& topology) {
  if (!command.svg) {
    return Print(command.json ? TopologyToJson(topology)
                              : TopologyToText(topology));
  }
  const std::string svg = TopologyToSvg(topology);
  if (command.svg->empty() || *command.svg == "-") return Print(svg);
  RETURN_IF_ERROR(WriteAtomically(
      *command.svg, [&](const ByteSink& sink) { return sink(svg); }));
  return command.json ? Print(TopologyToJson(topology)) : absl::OkStatus();
}

}  // namespace

absl::Status Execute(const TopologyCommand& command) {
  if (command.from) {
    ASSIGN_OR_RETURN(const Topology topology, ReadTopology(*command.from));
    return Show(command, topology);
  }
  const bool ask_cuda =
      command.measure || std::getenv("CUDA_VISIBLE_DEVICES") != nullptr;
  const internal::CardList cards =
      ask_cuda ? ProbeCards() : internal::CardList();
  Topology topology = Discover(cards);
  if (!command.measure) return Show(command, topology);

  ASSIGN_OR_RETURN(const std::string path, ProfilePath());
  absl::Status failure = MeasureDevices(cards, topology);
  failure.Update(MeasureLinks(cards, topology));
  RETURN_IF_ERROR(StoreProfile(topology));
  Tell("The profile is in " + path);
  RETURN_IF_ERROR(Show(command, Discover(cards)));
  return failure;
}

}  // namespace motley
