// How ThisTopology() joins what the system tells it.

#ifndef MOTLEY_TOPOLOGY_DISCOVER_H_
#define MOTLEY_TOPOLOGY_DISCOVER_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "base/machine.h"
#include "topology/nvml.h"
#include "topology/topology.h"

namespace motley {

// The UUIDs of the cards that a value of CUDA_VISIBLE_DEVICES names. As in
// CUDA, an entry that names no single card ends the list, and numbers count
// from the fastest card unless `in_bus_order`.
std::vector<std::string> VisibleUuids(const Driver& driver,
                                      absl::string_view variable,
                                      bool in_bus_order);

// All of the driver's cards that are `visible`, in their places in hwloc's
// `tree`, which may be empty, and within the limits of `machine`.
Topology Join(const Topology& tree, const Driver& driver,
              const std::vector<std::string>& visible, const Machine& machine);

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_DISCOVER_H_
