// The phrases that the tree, the drawing and the doctor share. Each leaves out
// what is not known, and so may be empty.

#ifndef MOTLEY_TOPOLOGY_WORDING_H_
#define MOTLEY_TOPOLOGY_WORDING_H_

#include <string>
#include <vector>

#include "topology/topology.h"

namespace motley {

// Those that are not empty, with commas between.
std::string Listed(std::vector<std::string> phrases);

std::string RateText(double bytes_per_second);  // "12.0 GB/s"
std::string PcieText(const Pcie& pcie);         // "PCIe 3.0 x16"
std::string RatesText(const DeviceRates& rates);

// "15.9 GiB, Pascal sm_60"
std::string MemoryAndArchitecture(const Gpu& gpu);

// "2 sockets, 2 NUMA nodes, 36 cores, 72 threads, 251.5 GiB of RAM, 2 cards"
std::string Summary(const Topology& topology);

// A line for each kind: "8 efficiency cores: CPUs 4-11".
std::vector<std::string> CoreLines(const NumaNode& node);

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_WORDING_H_
