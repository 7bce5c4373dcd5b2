#include "base/machine.h"

#include <sched.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/units.h"

namespace motley {
namespace {

std::string FolderOf(int cpu) {
  return absl::StrCat("/sys/devices/system/cpu/cpu", cpu);
}

std::vector<int> AllowedCpus() {
  cpu_set_t allowed;
  const bool known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;
  std::vector<int> cpus;
  for (int cpu = 0; cpu < (known ? CPU_SETSIZE : get_nprocs()); ++cpu) {
    if (!known || CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return cpus;
}

int PhysicalCores(const std::vector<int>& cpus) {
  // The threads of one core all list the same siblings.
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    std::ifstream file(FolderOf(cpu) + "/topology/thread_siblings_list");
    std::string siblings;
    cores.insert(file >> siblings ? siblings : absl::StrCat(cpu));
  }
  return static_cast<int>(cores.size());
}

// A CPU's folder has a link named after its node, such as "node1".
std::vector<Machine::Node> NodesOf(const std::vector<int>& cpus) {
  std::map<int, std::vector<int>> by_node;
  for (const int cpu : cpus) {
    std::error_code absent;
    for (const auto& entry :
         std::filesystem::directory_iterator(FolderOf(cpu), absent)) {
      const std::string name = entry.path().filename();
      int node = 0;
      if (name.starts_with("node") && absl::SimpleAtoi(name.substr(4), &node)) {
        by_node[node].push_back(cpu);
      }
    }
  }
  std::vector<Machine::Node> nodes;
  nodes.reserve(by_node.size());
  for (const auto& [node, own] : by_node)
    nodes.push_back({own, PhysicalCores(own)});
  return nodes;
}

// The files of both versions of cgroups. No limit is "max", which fails to
// parse, or -1, or a huge number.
void ApplyLimits(const std::filesystem::path& cgroup, Machine& machine) {
  int64_t limit = 0;
  int64_t period = 0;
  if (std::ifstream(cgroup / "cpu.max") >> limit >> period ||
      (std::ifstream(cgroup / "cpu.cfs_quota_us") >> limit && limit > 0 &&
       std::ifstream(cgroup / "cpu.cfs_period_us") >> period)) {
    machine.cores = static_cast<int>(
        std::min<int64_t>(machine.cores, DivideRoundingUp(limit, period)));
  }
  if (std::ifstream(cgroup / "memory.max") >> limit ||
      std::ifstream(cgroup / "memory.limit_in_bytes") >> limit) {
    machine.memory_bytes = std::min(machine.memory_bytes, limit);
  }
  if (std::ifstream(cgroup / "memory.swap.max") >> limit) {
    machine.swap_bytes = std::min(machine.swap_bytes, limit);
  }
}

// A line is ID:CONTROLLERS:/PATH. Each of version 1's hierarchies is mounted in
// a folder named after its controllers; version 2's has none.
void ApplyCgroups(Machine& machine) {
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    std::filesystem::path cgroup = "/sys/fs/cgroup/" + fields[1];
    ApplyLimits(cgroup, machine);
    for (const auto& name : std::filesystem::path(fields[2]).relative_path()) {
      ApplyLimits(cgroup /= name, machine);
    }
  }
}

}  // namespace

Machine ThisMachine() {
  struct sysinfo info = {};
  sysinfo(&info);
  const std::vector<int> cpus = AllowedCpus();
  Machine machine = {
      .cores = PhysicalCores(cpus),
      .memory_bytes = static_cast<int64_t>(info.totalram * info.mem_unit),
      .swap_bytes = static_cast<int64_t>(info.totalswap * info.mem_unit),
      .nodes = NodesOf(cpus)};
  ApplyCgroups(machine);
  return machine;
}

}  // namespace motley
