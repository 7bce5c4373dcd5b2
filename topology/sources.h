// The three ways to get a Topology. Each result has a link for every pair of
// cards, and rates for every card, link and node with cores.

#ifndef MOTLEY_TOPOLOGY_SOURCES_H_
#define MOTLEY_TOPOLOGY_SOURCES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "topology/topology.h"

namespace motley {

// This machine, within CUDA_VISIBLE_DEVICES, the affinity mask and the cgroup's
// limits, with the rates of the stored profile where it has any. It starts no
// process and cannot fail: there is always a node with a core. The cards are
// those that NVML sees, so match them to CUDA's with Topology::FindGpu(), and
// give one that is missing to EstimateRates().
Topology ThisTopology();

// The same with exactly the cards of these UUIDs, for a caller that has asked
// CUDA. Without CUDA, what a number in CUDA_VISIBLE_DEVICES means among unlike
// cards is a guess.
Topology ThisTopology(const std::vector<std::string>& visible_uuids);

// From hwloc's XML, the output of `nvidia-smi topo -m`, or that of `motley
// topology --json`. "-" is the standard input. What the file does not say stays
// unknown: a matrix has no card's name, sm or memory, and no RAM.
absl::StatusOr<Topology> ReadTopology(const std::string& path);

// Hardware that the user describes.
struct ImaginedRig {
  // --cards: each a name in the catalogue, then any of ":x4" (the width of its
  // link), ":gen3" (the generation) and ":8G" (its memory).
  std::vector<std::string> cards;
  // --cpu: a name in the catalogue for each socket. Empty is kDefaultCpu.
  std::vector<std::string> cpus;
  // --ram, which divides evenly among the sockets. Unset is 32 GiB.
  std::optional<int64_t> memory_bytes;
  // --nvlink: cards of one model that can have it are joined by it.
  bool nvlink = false;
};

// The cards are dealt to the sockets in runs: of four, two to each of two.
absl::StatusOr<Topology> ImagineTopology(const ImaginedRig& rig);

// `base` with what `rig` names in place of its own, for --from with the other
// flags. Cards that are as many as those of `base` keep its links and nodes.
// Where neither has CPUs or RAM, they are ImaginedRig's defaults.
absl::StatusOr<Topology> ImagineTopology(const ImaginedRig& rig, Topology base);

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_SOURCES_H_
