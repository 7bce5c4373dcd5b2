#include <algorithm>

#include "absl/strings/match.h"
#include "topology/catalogue.h"
#include "topology/names.h"

namespace motley {
namespace {

struct CpuModel {
  absl::string_view key;  // Squeezed, it is also part of the CPU's own name.
  absl::string_view name;
  int performance_cores;
  int efficiency_cores;
  int threads;  // Of a performance core.
  double all_core_gigahertz;
  double gigabytes_per_second;  // With the fastest memory in every channel.
  double core_gigabytes_per_second;
};

// clang-format off
constexpr CpuModel kCpuModels[] = {
  //                                       P   E  SMT GHz  GB/s  core
  {"desktop",      "6-core desktop CPU",   6,  0, 2, 3.8,  51.2, 15},
  {"e5-2673v3",    "Xeon E5-2673 v3",     12,  0, 2, 2.7,  42.7,  9},  // DDR3
  {"e5-2678v3",    "Xeon E5-2678 v3",     12,  0, 2, 2.9,  68.3,  9},
  {"e5-2680v4",    "Xeon E5-2680 v4",     14,  0, 2, 2.9,  76.8, 10},
  {"e5-2690v4",    "Xeon E5-2690 v4",     14,  0, 2, 3.2,  76.8, 10},
  {"e5-2695v4",    "Xeon E5-2695 v4",     18,  0, 2, 2.6,  76.8, 10},
  {"e5-2699v4",    "Xeon E5-2699 v4",     22,  0, 2, 2.8,  76.8, 10},
  {"gold6148",     "Xeon Gold 6148",      20,  0, 2, 2.6, 128.0, 10},
  {"epyc7302",     "EPYC 7302",           16,  0, 2, 3.2, 204.8, 15},
  {"epyc7532",     "EPYC 7532",           32,  0, 2, 3.0, 204.8, 15},
  {"epyc7742",     "EPYC 7742",           64,  0, 2, 2.8, 204.8, 15},
  {"epyc9654",     "EPYC 9654",           96,  0, 2, 3.5, 460.8, 20},
  {"ryzen5-5600x", "Ryzen 5 5600X",        6,  0, 2, 4.2,  51.2, 20},
  {"ryzen9-5950x", "Ryzen 9 5950X",       16,  0, 2, 3.9,  51.2, 20},
  {"ryzen9-7950x", "Ryzen 9 7950X",       16,  0, 2, 5.0,  83.2, 25},
  {"ryzen9-9950x", "Ryzen 9 9950X",       16,  0, 2, 5.0,  89.6, 25},
  {"i5-12400",     "Core i5-12400",        6,  0, 2, 4.0,  76.8, 20},
  {"i9-13900k",    "Core i9-13900K",       8, 16, 2, 5.2,  89.6, 20},
  {"ultra7-265k",  "Core Ultra 7 265K",    8, 12, 1, 5.2, 102.4, 20},
  {"ultra9-285k",  "Core Ultra 9 285K",    8, 16, 1, 5.4, 102.4, 20},
};
// clang-format on

// Of two channels of DDR4-3200, a read gets 40 GB/s.
constexpr double kCpuSustainedPart = 40 / 51.2;
// What the AVX2 products reach on a core with two 256-bit multipliers.
constexpr double kFp32OpsPerCycle = 24;
constexpr double kInt8OpsPerCycle = 48;

double SpeedOf(CoreKind kind) {
  if (kind == CoreKind::kPerformance) return 1;
  return kind == CoreKind::kEfficiency ? 0.45 : 0.25;
}

const CpuModel* Find(absl::string_view name) {
  constexpr size_t kShortestEnding = 5;  // "5950x" will do.
  const std::string wanted = Squeezed(name);
  for (const CpuModel& model : kCpuModels) {
    const std::string key = Squeezed(model.key);
    if (absl::StrContains(wanted, key) ||
        (wanted.size() >= kShortestEnding && absl::EndsWith(key, wanted))) {
      return &model;
    }
  }
  return nullptr;
}

// Two channels on a desktop; on a server, about one for every four cores.
CpuModel GuessModel(const NumaNode& node, int nodes_in_socket) {
  const std::string name = Squeezed(node.cpu_name);
  CpuModel model = kCpuModels[0];
  for (const char* family : {"xeon", "epyc", "threadripper", "power"}) {
    if (!absl::StrContains(name, family)) continue;
    model.all_core_gigahertz = 2.8;
    model.gigabytes_per_second = std::clamp(
        5.0 * node.cores.size() * nodes_in_socket / node.sockets, 51.2, 307.2);
    model.core_gigabytes_per_second = 12;
  }
  return model;
}

}  // namespace

std::optional<NumaNode> CatalogueCpu(absl::string_view name) {
  const CpuModel* model = Find(name);
  if (model == nullptr) return std::nullopt;
  NumaNode node = {.cpu_name = std::string(model->name)};
  int cpu = 0;
  for (int i = 0; i < model->performance_cores; ++i) {
    CpuCore& core = node.cores.emplace_back();
    while (std::ssize(core.cpus) < model->threads) core.cpus.push_back(cpu++);
  }
  for (int i = 0; i < model->efficiency_cores; ++i) {
    node.cores.push_back({.cpus = {cpu++}, .kind = CoreKind::kEfficiency});
  }
  EstimateRates(node);
  return node;
}

void EstimateRates(NumaNode& node, int nodes_in_socket) {
  const CpuModel* known = Find(node.cpu_name);
  const CpuModel model =
      known != nullptr ? *known : GuessModel(node, nodes_in_socket);
  double cycles = 0;
  for (CpuCore& core : node.cores) {
    core.speed = SpeedOf(core.kind);
    cycles += 1e9 * model.all_core_gigahertz * core.speed;
  }
  const double peak =
      1e9 * model.gigabytes_per_second * node.sockets / nodes_in_socket;
  node.rates = {.origin = known != nullptr ? RateOrigin::kCatalogue
                                           : RateOrigin::kGuessed,
                .bytes_per_second = kCpuSustainedPart * peak,
                .peak_bytes_per_second = peak,
                .fp32_ops_per_second = kFp32OpsPerCycle * cycles,
                .int8_ops_per_second = kInt8OpsPerCycle * cycles};
  node.core_bytes_per_second = std::min(1e9 * model.core_gigabytes_per_second,
                                        node.rates.bytes_per_second);
}

std::vector<std::string> CatalogueCpuNames() {
  std::vector<std::string> names;
  for (const CpuModel& model : kCpuModels) names.emplace_back(model.key);
  return names;
}

}  // namespace motley
