// A Complete() Topology for people. Cards are GPU0, GPU1, ... as in nvidia-smi.

#ifndef MOTLEY_TOPOLOGY_RENDER_H_
#define MOTLEY_TOPOLOGY_RENDER_H_

#include <string>

#include "topology/topology.h"

namespace motley {

// A tree of sockets, nodes and cards, and a matrix of the links.
std::string TopologyToText(const Topology& topology);

// A whole SVG document: the nodes in a row, their cards below, and arcs for
// the links.
std::string TopologyToSvg(const Topology& topology);

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_RENDER_H_
