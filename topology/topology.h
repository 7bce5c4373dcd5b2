// A machine as the planner sees it: its cards and CPUs, the links between them,
// and how fast each is. topology/sources.h has the ways to get one.
//
// A size, a count or a rate that is not known is 0, and an index is -1.

#ifndef MOTLEY_TOPOLOGY_TOPOLOGY_H_
#define MOTLEY_TOPOLOGY_TOPOLOGY_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace motley {

// Where a device's rates come from.
enum class RateOrigin : uint8_t {
  kGuessed,    // From its architecture or its count of cores alone.
  kCatalogue,  // From the data sheet of this very model.
  kMeasured,   // By `motley topology --measure`.
};

// A multiplication and an addition count as two operations.
struct DeviceRates {
  RateOrigin origin = RateOrigin::kGuessed;
  // What a long read of the device's memory gets, and what nothing can exceed.
  double bytes_per_second = 0;
  double peak_bytes_per_second = 0;
  // A card's are those of a loop that does nothing else, so a real kernel gets
  // a part of them; 0 is a unit that the card lacks. A NUMA node has `fp32` and
  // `int8` only: what motley's products of float and of quantised weights reach
  // on many rows, with a thread on each of its cores.
  double fp32_ops_per_second = 0;
  double fp16_ops_per_second = 0;
  double int8_ops_per_second = 0;    // With dp4a.
  double tensor_ops_per_second = 0;  // Of fp16.
  // How many times as long as Q4_K a type with 8-bit codes takes on many rows.
  // Without VNNI a CPU needs twice the instructions for those.
  double byte_code_cost = 1;

  bool operator==(const DeviceRates&) const = default;
};

struct Pcie {
  // What copies from pinned memory get in one direction. 0 if not known.
  double BytesPerSecond() const;
  // What data sheets and hwloc give: 15.75e9 for 3.0 x16.
  double RawBytesPerSecond() const;

  int generation = 0;
  int width = 0;

  bool operator==(const Pcie&) const = default;
};

struct Gpu {
  std::string name;    // The driver's, such as "Tesla P100-PCIE-16GB".
  std::string uuid;    // "GPU-...". It is how to match CUDA's cards to these.
  std::string bus_id;  // "0000:04:00.0".
  int sm = 0;          // 61 for compute capability 6.1.
  int multiprocessors = 0;
  int64_t memory_bytes = 0;
  // Under load, since an idle link drops to generation 1.
  Pcie pcie;
  int numa_node = -1;  // The system's own index.
  // The logical CPUs nearest to it, ascending.
  std::vector<int> cpus;
  int celsius = 0;
  DeviceRates rates;
  // Of a copy from the host. It is never 0: an unknown link counts as the
  // model's own, or as 3.0 x16.
  double upload_bytes_per_second = 0;

  bool operator==(const Gpu&) const = default;
};

// From the nearest to the farthest, as `nvidia-smi topo -m` has them.
enum class LinkKind : uint8_t {
  kNvLink,      // NV1, NV2, ...
  kSwitch,      // PIX: both hang on one PCIe switch.
  kSwitches,    // PXB: several switches, but no host bridge.
  kHostBridge,  // PHB
  kNode,        // NODE: two host bridges of one NUMA node.
  kSystem,      // SYS: two NUMA nodes.
};

struct GpuLink {
  std::string Name() const;  // "PIX", "NV2".

  int a = 0;  // Indices into Topology::gpus; a < b.
  int b = 0;
  LinkKind kind = LinkKind::kHostBridge;
  int nvlinks = 0;
  // In one direction: over NVLink, or else the slower of the two PCIe links.
  double bytes_per_second = 0;
  bool measured = false;

  bool operator==(const GpuLink&) const = default;
};

// A CPU that is not hybrid has only the first.
enum class CoreKind : uint8_t { kPerformance, kEfficiency, kLowPower };

struct CpuCore {
  std::vector<int> cpus;  // Its logical CPUs, the SMT siblings, ascending.
  CoreKind kind = CoreKind::kPerformance;
  // Its arithmetic over that of a performance core. A node's compute rates
  // divide among its cores in this proportion.
  double speed = 1;

  bool operator==(const CpuCore&) const = default;
};

struct NumaNode {
  int index = 0;  // The system's own, which may skip numbers.
  int socket = 0;
  int sockets = 1;  // More, from `socket` on, if the firmware hides NUMA.
  std::string cpu_name;
  int64_t memory_bytes = 0;
  // Those within the affinity mask, the fastest kind first. It may be empty.
  std::vector<CpuCore> cores;
  DeviceRates rates;
  // What one performance core reads when it is alone. Several read so many
  // times that, up to rates.bytes_per_second.
  double core_bytes_per_second = 0;

  bool operator==(const NumaNode&) const = default;
};

struct Topology {
  // `a` and `b` are two different indices into `gpus`, in any order.
  const GpuLink& LinkBetween(int a, int b) const;
  const Gpu* FindGpu(absl::string_view uuid) const;  // Null if there is none.
  const NumaNode* FindNode(int index) const;         // Likewise.

  std::vector<Gpu> gpus;  // In the order of the bus, or of a matrix's rows.
  // One for each pair: 0-1, 0-2, ..., 1-2, ...
  std::vector<GpuLink> links;
  std::vector<NumaNode> nodes;  // Ascending by index.
  // How many cores may be busy at once, and the RAM and swap that may be used.
  // A cgroup can make the first two less than the sums over the nodes.
  int usable_cores = 0;
  int64_t memory_bytes = 0;
  int64_t swap_bytes = 0;
  // What a reader should know, in sentences, such as that cards are hidden.
  std::vector<std::string> notes;

  bool operator==(const Topology&) const = default;
};

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_TOPOLOGY_H_
