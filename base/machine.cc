#include "base/machine.h"

#include <sched.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <filesystem>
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

// This process's folder in the unified cgroup hierarchy, from its root.
std::filesystem::path OwnCgroup() {
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("0::/")) return line.substr(4);
  }
  return {};
}

// "max" fails to parse, which leaves a figure as it is.
void ApplyLimits(const std::filesystem::path& cgroup, Machine& machine) {
  int64_t limit = 0;
  int64_t period = 0;
  if (std::ifstream(cgroup / "cpu.max") >> limit >> period) {
    machine.cores = static_cast<int>(
        std::min<int64_t>(machine.cores, DivideRoundingUp(limit, period)));
  }
  if (std::ifstream(cgroup / "memory.max") >> limit) {
    machine.memory_bytes = std::min(machine.memory_bytes, limit);
  }
  if (std::ifstream(cgroup / "memory.swap.max") >> limit) {
    machine.swap_bytes = std::min(machine.swap_bytes, limit);
  }
}

}  // namespace

Machine ThisMachine() {
  struct sysinfo info = {};
  sysinfo(&info);
  Machine machine = {
      .cores = PhysicalCores(),
      .memory_bytes = static_cast<int64_t>(info.totalram * info.mem_unit),
      .swap_bytes = static_cast<int64_t>(info.totalswap * info.mem_unit)};
  std::filesystem::path cgroup = "/sys/fs/cgroup";
  ApplyLimits(cgroup, machine);
  for (const auto& name : OwnCgroup()) ApplyLimits(cgroup /= name, machine);
  return machine;
}

}  // namespace motley
