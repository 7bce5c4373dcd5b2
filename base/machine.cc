#include "base/machine.h"

#include <sched.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"
#include "base/units.h"

namespace motley {
namespace {

int PhysicalCores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return get_nprocs();
  // The threads of one core all list the same siblings.
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::ifstream file(absl::StrCat("/sys/devices/system/cpu/cpu", cpu,
                                    "/topology/thread_siblings_list"));
    std::string siblings;
    cores.insert(file >> siblings ? siblings : absl::StrCat(cpu));
  }
  return static_cast<int>(cores.size());
}

}  // namespace

Machine ThisMachine() {
  struct sysinfo info = {};
  sysinfo(&info);
  Machine machine = {.cores = PhysicalCores(),
                     .memory_bytes = static_cast<int64_t>(
                         (info.totalram + info.totalswap) * info.mem_unit)};

  // A container sees its own cgroup at the root. "max" fails to parse, which
  // leaves the figure unlimited.
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) {
    machine.cores = static_cast<int>(
        std::min<int64_t>(machine.cores, DivideRoundingUp(quota, period)));
  }
  if (std::ifstream("/sys/fs/cgroup/memory.max") >> quota) {
    machine.memory_bytes = std::min(machine.memory_bytes, quota);
  }
  return machine;
}

}  // namespace motley
