#include "topology/profile.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

#include "base/atomic_file.h"
#include "base/status.h"
#include "topology/json.h"
#include "topology/sources.h"

namespace motley {
namespace {

bool IsMeasured(const DeviceRates& rates) {
  return rates.origin == RateOrigin::kMeasured;
}

// What the profile has of a card that is still in its slot.
const Gpu* Unmoved(const Topology& profile, const Gpu& gpu) {
  const Gpu* known = profile.FindGpu(gpu.uuid);
  const bool same = known != nullptr && IsMeasured(known->rates) &&
                    known->bus_id == gpu.bus_id && known->pcie == gpu.pcie;
  return same ? known : nullptr;
}

// With fewer cores than were measured, the compute rates shrink to match. With
// others, or with other memory modules, nothing is known.
void ApplyToNode(const NumaNode& known, NumaNode& node) {
  // What the kernel keeps for itself varies a little from boot to boot.
  const bool same_memory = std::abs(known.memory_bytes - node.memory_bytes) <=
                           known.memory_bytes / 50;
  if (!IsMeasured(known.rates) || known.cpu_name != node.cpu_name ||
      !same_memory || node.cores.empty()) {
    return;
  }
  std::vector<CpuCore> cores = node.cores;
  double speed = 0;
  for (CpuCore& core : cores) {
    const auto same = std::ranges::find_if(known.cores, [&](const auto& each) {
      return std::ranges::count(each.cpus, core.cpus.front()) > 0;
    });
    if (same == known.cores.end()) return;
    speed += core.speed = same->speed;
  }
  double known_speed = 0;
  for (const CpuCore& core : known.cores) known_speed += core.speed;
  node.cores = std::move(cores);
  node.rates = known.rates;
  node.rates.fp32_ops_per_second *= speed / known_speed;
  node.rates.int8_ops_per_second *= speed / known_speed;
  node.core_bytes_per_second = known.core_bytes_per_second;
}

}  // namespace

absl::StatusOr<std::string> ProfilePath() {
  for (const auto& [variable, below] :
       {std::pair("MOTLEY_PROFILE", ""),
        std::pair("XDG_CACHE_HOME", "/motley/profile.json"),
        std::pair("HOME", "/.cache/motley/profile.json")}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return absl::StrCat(value, below);
  }
  return absl::FailedPreconditionError(
      "There is nowhere to keep the profile, as HOME is not set. Set "
      "MOTLEY_PROFILE to a file's path.");
}

absl::Status StoreProfile(const Topology& measured) {
  ASSIGN_OR_RETURN(const std::string path, ProfilePath());
  std::error_code shows_when_writing;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(),
                                      shows_when_writing);
  return WriteAtomically(path, [&](const ByteSink& sink) {
    return sink(TopologyToJson(measured));
  });
}

void ApplyProfile(const Topology& profile, Topology& topology) {
  for (Gpu& gpu : topology.gpus) {
    const Gpu* known = profile.FindGpu(gpu.uuid);
    if (known == nullptr || !IsMeasured(known->rates)) continue;
    gpu.rates = known->rates;
    if (Unmoved(profile, gpu) == nullptr) continue;
    gpu.upload_bytes_per_second = known->upload_bytes_per_second;
  }
  for (GpuLink& link : topology.links) {
    const Gpu* a = Unmoved(profile, topology.gpus[link.a]);
    const Gpu* b = Unmoved(profile, topology.gpus[link.b]);
    if (a == nullptr || b == nullptr || a == b) continue;
    const GpuLink& known =
        profile.LinkBetween(a - profile.gpus.data(), b - profile.gpus.data());
    if (known.Name() != link.Name()) continue;
    link.bytes_per_second = known.bytes_per_second;
    link.measured = known.measured;
  }
  for (NumaNode& node : topology.nodes) {
    const NumaNode* known = profile.FindNode(node.index);
    if (known == nullptr) continue;
    // A CPU quota may have kept the measurement from the node's bandwidth.
    const int busy = std::min<int>(topology.usable_cores, node.cores.size());
    if (busy <= profile.usable_cores) ApplyToNode(*known, node);
  }
}

void ApplyStoredProfile(Topology& topology) {
  const absl::StatusOr<std::string> path = ProfilePath();
  if (!path.ok()) return;
  const absl::StatusOr<Topology> profile = ReadTopology(*path);
  if (profile.ok()) {
    ApplyProfile(*profile, topology);
  } else if (!absl::IsNotFound(profile.status())) {
    topology.notes.push_back(absl::StrCat(
        "The profile is ignored until `motley topology --measure` replaces "
        "it. ",
        profile.status().message()));
  }
}

}  // namespace motley
