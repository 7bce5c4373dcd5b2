// Topologies from hwloc. They are not yet Complete(), and their cards are all
// that are on the bus.

#ifndef MOTLEY_TOPOLOGY_HWLOC_TREE_H_
#define MOTLEY_TOPOLOGY_HWLOC_TREE_H_

#include <string>

#include "absl/status/statusor.h"
#include "topology/topology.h"

namespace motley {

// This machine's cores within the calling thread's affinity mask. Looking at
// the bus takes most of the time. Empty if hwloc fails.
Topology AskHwloc(bool with_cards);

// What `lstopo FILE.xml` writes. Text before and after the document, and
// comments in it, are skipped.
absl::StatusOr<Topology> ParseHwlocXml(std::string text);

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_HWLOC_TREE_H_
