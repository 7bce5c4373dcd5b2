// Sets of logical CPUs, as Linux and nvidia-smi write them: "0-3,8".

#ifndef MOTLEY_TOPOLOGY_CPU_LIST_H_
#define MOTLEY_TOPOLOGY_CPU_LIST_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace motley {

std::string FormatCpuList(std::vector<int> cpus);

// The result ascends. Nothing if `text` is no such list, or goes past kMaxCpu.
std::optional<std::vector<int>> ParseCpuList(absl::string_view text);

}  // namespace motley

#endif  // MOTLEY_TOPOLOGY_CPU_LIST_H_
