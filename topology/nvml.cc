#include "topology/nvml.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <memory>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "topology/pci.h"

namespace motley {
namespace {

// These mirror nvml.h of CUDA 12.9, which the coordinator is built without.
using Handle = struct OpaqueDevice*;
constexpr int kSuccess = 0;
constexpr int kNoPermission = 4;
constexpr int kFunctionNotFound = 13;
constexpr int kSensorOfTheDie = 0;
constexpr int kMultiprocessorClock = 1;
constexpr int kPeerIsASwitch = 2;
constexpr unsigned kMaxNvLinks = 18;
constexpr unsigned kTextBytes = 96;

struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

struct Memory {
  uint64_t total, free, used;
};

class Library {
 public:
  // It is never shut down, so the cards stay awake for the workers.
  static absl::StatusOr<Library> Get() {
    static const auto* const kOnce = new absl::StatusOr<Library>(Load());
    return *kOnce;
  }

  // The arguments must have exactly the types that nvml.h declares.
  template <typename... Arguments>
  int Call(const char* function, Arguments... arguments) const {
    void* address = dlsym(handle_, function);
    if (address == nullptr) return kFunctionNotFound;
    return reinterpret_cast<int (*)(Arguments...)>(address)(arguments...);
  }

  // For a function whose last argument takes the result. A failure gives 0.
  template <typename Value = unsigned, typename... Arguments>
  Value Ask(const char* function, Arguments... arguments) const {
    Value value = {};
    return Call(function, arguments..., &value) == kSuccess ? value : Value{};
  }

  // Under WSL, some drivers give bytes that are no text.
  template <typename... Arguments>
  std::string Text(const char* function, Arguments... arguments) const {
    char text[kTextBytes] = {};
    Call(function, arguments..., +text, kTextBytes - 1);
    std::string plain = text;
    std::erase_if(plain, [](char c) { return !absl::ascii_isprint(c); });
    return plain;
  }

  absl::Status Check(int result) const {
    if (result == kSuccess) return absl::OkStatus();
    const auto describe = reinterpret_cast<const char* (*)(int)>(
        dlsym(handle_, "nvmlErrorString"));
    return absl::UnavailableError(
        describe != nullptr ? describe(result) : "the library is not NVML");
  }

 private:
  explicit Library(void* handle) : handle_(handle) {}

  static absl::StatusOr<Library> Load() {
    const char* path = std::getenv("MOTLEY_NVML");
    if (path == nullptr || *path == '\0') path = "libnvidia-ml.so.1";
    void* handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) return absl::NotFoundError(dlerror());
    const Library library(handle);
    RETURN_IF_ERROR(library.Check(library.Call("nvmlInit_v2")));
    return library;
  }

  void* handle_;
};

// A call that hangs in the driver cannot be broken off, only left behind.
std::atomic<int> calls_left_behind = 0;

template <typename Result>
absl::StatusOr<Result> WithPatience(
    int seconds, std::packaged_task<absl::StatusOr<Result>()> task) {
  if (calls_left_behind > 0) {
    return absl::DeadlineExceededError("it has yet to answer an earlier call");
  }
  std::future<absl::StatusOr<Result>> result = task.get_future();
  // Set by whichever comes first: the answer, or the end of the wait.
  const auto settled = std::make_shared<std::atomic_flag>();
  std::thread([task = std::move(task), settled]() mutable {
    task();
    if (settled->test_and_set()) --calls_left_behind;
  }).detach();
  if (result.wait_for(std::chrono::seconds(seconds)) ==
          std::future_status::ready ||
      settled->test_and_set()) {
    return result.get();
  }
  ++calls_left_behind;
  return absl::DeadlineExceededError(
      absl::StrCat("it did not answer within ", seconds, " s"));
}

CardCondition ConditionOf(const Library& nvml, Handle card) {
  CardCondition now;
  // The function was renamed in CUDA 12.2.
  if (nvml.Call("nvmlDeviceGetCurrentClocksEventReasons", card,
                &now.slowdowns) == kFunctionNotFound) {
    nvml.Call("nvmlDeviceGetCurrentClocksThrottleReasons", card,
              &now.slowdowns);
  }
  now.celsius = nvml.Ask("nvmlDeviceGetTemperature", card, kSensorOfTheDie);
  now.megahertz =
      nvml.Ask("nvmlDeviceGetClockInfo", card, kMultiprocessorClock);
  now.top_megahertz =
      nvml.Ask("nvmlDeviceGetMaxClockInfo", card, kMultiprocessorClock);
  now.limit_watts = nvml.Ask("nvmlDeviceGetEnforcedPowerLimit", card) / 1000;
  now.default_watts =
      nvml.Ask("nvmlDeviceGetPowerManagementDefaultLimit", card) / 1000;
  return now;
}

std::string BusIdOf(const PciInfo& pci) {
  return BusId(pci.domain, pci.bus, pci.device);
}

std::vector<std::string> NvLinkPeersOf(const Library& nvml, Handle card) {
  std::vector<std::string> peers;
  for (unsigned link = 0; link < kMaxNvLinks; ++link) {
    if (nvml.Ask<int>("nvmlDeviceGetNvLinkState", card, link) == 0) continue;
    const bool to_switch = nvml.Ask<int>("nvmlDeviceGetNvLinkRemoteDeviceType",
                                         card, link) == kPeerIsASwitch;
    peers.push_back(
        to_switch ? kNvSwitch
                  : BusIdOf(nvml.Ask<PciInfo>(
                        "nvmlDeviceGetNvLinkRemotePciInfo_v2", card, link)));
  }
  return peers;
}

DriverCard Describe(const Library& nvml, Handle handle) {
  DriverCard card = {.condition = ConditionOf(nvml, handle),
                     .nvlink_peers = NvLinkPeersOf(nvml, handle)};
  Gpu& gpu = card.gpu;
  gpu.name = nvml.Text("nvmlDeviceGetName", handle);
  gpu.uuid = nvml.Text("nvmlDeviceGetUUID", handle);
  gpu.bus_id = BusIdOf(nvml.Ask<PciInfo>("nvmlDeviceGetPciInfo_v3", handle));
  gpu.memory_bytes = nvml.Ask<Memory>("nvmlDeviceGetMemoryInfo", handle).total;
  gpu.celsius = card.condition.celsius;
  int major = 0;
  int minor = 0;
  nvml.Call("nvmlDeviceGetCudaComputeCapability", handle, &major, &minor);
  gpu.sm = 10 * major + minor;
  // Idling lowers the generation. A riser lowers only the current width.
  gpu.pcie.generation = nvml.Ask("nvmlDeviceGetMaxPcieLinkGeneration", handle);
  gpu.pcie.width = nvml.Ask("nvmlDeviceGetCurrPcieLinkWidth", handle);
  if (int mode = 0;
      nvml.Call("nvmlDeviceGetPersistenceMode", handle, &mode) == kSuccess) {
    card.persistent = mode != 0;
  }
  return card;
}

absl::StatusOr<Driver> ReadDriver() {
  ASSIGN_OR_RETURN(const Library nvml, Library::Get());
  unsigned count = 0;
  RETURN_IF_ERROR(nvml.Check(nvml.Call("nvmlDeviceGetCount_v2", &count)));
  Driver driver = {.version = nvml.Text("nvmlSystemGetDriverVersion")};
  for (unsigned index = 0; index < count; ++index) {
    Handle handle = nullptr;
    const int result =
        nvml.Call("nvmlDeviceGetHandleByIndex_v2", index, &handle);
    // The count includes the cards that a cgroup keeps for other jobs.
    if (result == kNoPermission) continue;
    if (result == kSuccess) {
      driver.cards.push_back(Describe(nvml, handle));
    } else {
      driver.failures.emplace_back(nvml.Check(result).message());
    }
  }
  std::ranges::stable_sort(driver.cards, [](const auto& a, const auto& b) {
    return IsEarlierOnBus(a.gpu.bus_id, b.gpu.bus_id);
  });
  return driver;
}

absl::StatusOr<CardCondition> ReadCondition(const std::string& uuid) {
  ASSIGN_OR_RETURN(const Library nvml, Library::Get());
  Handle handle = nullptr;
  RETURN_IF_ERROR(nvml.Check(
      nvml.Call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &handle)));
  return ConditionOf(nvml, handle);
}

}  // namespace

absl::StatusOr<Driver> AskDriver() {
  return WithPatience(20, std::packaged_task(ReadDriver));
}

absl::StatusOr<CardCondition> AskCondition(const std::string& uuid) {
  return WithPatience(
      2, std::packaged_task([uuid] { return ReadCondition(uuid); }));
}

}  // namespace motley
