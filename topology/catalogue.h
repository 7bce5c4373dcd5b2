// What is known of cards and CPUs without measuring them.

#ifndef MOTLEY_TOPOLOGY_CATALOGUE_H_
#define MOTLEY_TOPOLOGY_CATALOGUE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "topology/topology.h"

namespace motley {

// By a short name such as "p100" or "v100-32", or else by a name such as a
// driver gives: "Tesla V100-PCIE-32GB". Case, spaces and hyphens do not count.
// The card is in a slot that does not slow it, and has no UUID, bus id or node.
std::optional<Gpu> CatalogueGpu(absl::string_view name);

// Likewise, by the device id under NVIDIA's vendor id.
std::optional<Gpu> CatalogueGpuWithPciId(int device);

// Sets `gpu.rates` and `gpu.upload_bytes_per_second`, and fills in those of its
// sm, multiprocessors and memory that are not known. A card that is not in the
// catalogue gets the rates of a middling one of its sm, marked as guessed.
void EstimateRates(Gpu& gpu);

// One socket, by a short name such as "e5-2680v4" or by the CPU's own. Its
// logical CPUs count from 0, and it has no memory.
std::optional<NumaNode> CatalogueCpu(absl::string_view name);

// Six cores with 40 GB/s.
inline constexpr absl::string_view kDefaultCpu = "desktop";

// Sets the rates of `node` and the speeds of its cores, from its `cpu_name` and
// its cores. Its socket's memory channels divide among `nodes_in_socket` nodes.
void EstimateRates(NumaNode& node, int nodes_in_socket = 1);

// Of one NVLink of a card of `sm`, in one direction, as data sheets count.
double NvLinkBytesPerSecond(int sm);

// How many NVLinks join a pair of such cards where they have a bridge or a
// board for it. 0 if the model has none.
int NvLinksOf(const Gpu& gpu);

// The architecture of any NVIDIA card, by its device id. It tells only families
// apart among those before Maxwell: 10 is Tesla, 20 Fermi and 30 Kepler.
int SmOfPciDevice(int device);

// "Pascal" for 60. Empty if it is not known.
absl::string_view ArchitectureName(int sm);

// The short names.
std::vector<std::string> CatalogueGpuNames();
std::vector<std::string> CatalogueCpuNames();

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_CATALOGUE_H_
