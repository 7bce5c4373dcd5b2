// The last step of every source of a Topology.

#ifndef MOTLEY_TOPOLOGY_COMPLETE_H_
#define MOTLEY_TOPOLOGY_COMPLETE_H_

#include "topology/topology.h"

namespace motley {

// No source describes more cards than this, or higher logical CPUs or nodes.
inline constexpr int kMaxGpus = 256;
inline constexpr int kMaxCpu = 8191;
inline constexpr int64_t kMaxMemoryBytes = 1e15;

// Puts nodes, cores and links in order, links the pairs that are not yet by
// their NUMA nodes, and fills in the totals and rates that are still 0.
void Complete(Topology& topology);

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_COMPLETE_H_
