#include "topology/cpu_list.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "topology/complete.h"

namespace motley {

std::string FormatCpuList(std::vector<int> cpus) {
  std::ranges::sort(cpus);
  std::string text;
  for (size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    absl::StrAppend(&text, first == 0 ? "" : ",", cpus[first]);
    if (last > first) absl::StrAppend(&text, "-", cpus[last]);
  }
  return text;
}

std::optional<std::vector<int>> ParseCpuList(absl::string_view text) {
  std::set<int> cpus;
  for (const absl::string_view run : absl::StrSplit(text, ',')) {
    const size_t dash = run.find('-');
    int first = 0;
    int last = 0;
    if (!absl::SimpleAtoi(run.substr(0, dash), &first) ||
        !absl::SimpleAtoi(run.substr(dash + 1), &last) || last < first ||
        last > kMaxCpu) {
      return std::nullopt;
    }
    for (int cpu = first; cpu <= last; ++cpu) cpus.insert(cpu);
  }
  return std::vector(cpus.begin(), cpus.end());
}

}  // namespace motley
