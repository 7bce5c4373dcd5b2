// What this process may use of the machine.

#ifndef MOTLEY_BASE_MACHINE_H_
#define MOTLEY_BASE_MACHINE_H_

#include <cstdint>
#include <vector>

namespace motley {

struct Machine {
  struct Node {
    std::vector<int> cpus;  // Logical ones, within the affinity mask.
    int cores = 0;
  };

  // Physical cores within the affinity mask and the cgroup's CPU quota.
  int cores = 1;
  // RAM, within the cgroup's limit.
  int64_t memory_bytes = 0;
  int64_t swap_bytes = 0;
  // The NUMA nodes that have such CPUs. It is empty if the system names none.
  std::vector<Node> nodes;
};

Machine ThisMachine();

}  // namespace motley

#endif  // MOTLEY_BASE_MACHINE_H_
