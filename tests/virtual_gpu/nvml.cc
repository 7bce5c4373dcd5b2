// The stand-in for NVML. It reads its cards from the environment, and ignores
// CUDA_VISIBLE_DEVICES as NVML does. docs/virtual-gpu.md has the ailments.

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "tests/virtual_gpu/cards.h"

namespace {

using motley::virtual_gpu::Card;

// The values and layouts are those of nvml.h.
enum Result {
  kSuccess = 0,
  kInvalidArgument = 2,
  kNotSupported = 3,
  kNoPermission = 4,
  kNotFound = 6,
  kDriverNotLoaded = 9,
  kGpuIsLost = 15,
  kVersionMismatch = 18,
};

struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

struct Memory {
  uint64_t total, free, used;
};

constexpr unsigned kNvLinks = 2;
constexpr unsigned kDefaultMilliwatts = 250'000;

const std::vector<Card>& Cards() {
  static const auto* const kCards = [] {
    const char* list = std::getenv("MOTLEY_VIRTUAL_CARDS");
    std::string error;
    return new std::vector(
        motley::virtual_gpu::ParseCards(list != nullptr ? list : "", error));
  }();
  return *kCards;
}

// MOTLEY_VIRTUAL_NVML is a list of AILMENT, for all cards, or AILMENT:SLOT.
bool Has(const std::string& ailment, const Card* card = nullptr) {
  const char* setting = std::getenv("MOTLEY_VIRTUAL_NVML");
  const std::string list =
      "," + std::string(setting != nullptr ? setting : "") + ",";
  const std::string slot = card != nullptr ? std::to_string(card->slot) : "";
  return list.find("," + ailment + ",") != std::string::npos ||
         list.find("," + ailment + ":" + slot + ",") != std::string::npos;
}

template <typename T, typename Value>
Result Give(T* out, Value value) {
  *out = static_cast<T>(value);
  return kSuccess;
}

Result GiveText(char* out, unsigned bytes, const std::string& text) {
  std::snprintf(out, bytes, "%s", text.c_str());
  return kSuccess;
}

Result GivePci(PciInfo* out, int slot) {
  return Give(out, PciInfo{.bus = slot + 1U});
}

Result GiveHandle(const Card** out, const Card& card) {
  if (Has("denied", &card)) return kNoPermission;
  return Has("lost", &card) ? kGpuIsLost : Give(out, &card);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVML's.
extern "C" {

const char* nvmlErrorString(Result result) {
  if (result == kGpuIsLost) return "GPU is lost";
  if (result == kDriverNotLoaded) return "Driver Not Loaded";
  return result == kVersionMismatch ? "Driver/library version mismatch"
                                    : "Unknown Error";
}

Result nvmlInit_v2() {
  if (Cards().empty()) return kDriverNotLoaded;
  return Has("mismatch") ? kVersionMismatch : kSuccess;
}

Result nvmlSystemGetDriverVersion(char* text, unsigned bytes) {
  return GiveText(text, bytes, "580.65.06");
}

Result nvmlDeviceGetCount_v2(unsigned* count) {
  return Give(count, Cards().size());
}

Result nvmlDeviceGetHandleByIndex_v2(unsigned index, const Card** card) {
  if (index >= Cards().size()) return kInvalidArgument;
  // NVML promises no order, so the last card comes first.
  return GiveHandle(card, Cards()[Cards().size() - 1 - index]);
}

Result nvmlDeviceGetHandleByUUID(const char* uuid, const Card** card) {
  while (Has("stuck")) pause();
  for (const Card& each : Cards()) {
    if (each.uuid == uuid) return GiveHandle(card, each);
  }
  return kNotFound;
}

Result nvmlDeviceGetName(const Card* card, char* text, unsigned bytes) {
  if (Has("garbled", card)) return GiveText(text, bytes, "\xF8\x95\x01<");
  return GiveText(text, bytes, std::string("Virtual ") + card->name);
}

Result nvmlDeviceGetUUID(const Card* card, char* text, unsigned bytes) {
  return GiveText(text, bytes, card->uuid);
}

Result nvmlDeviceGetPciInfo_v3(const Card* card, PciInfo* pci) {
  return GivePci(pci, card->slot);
}

Result nvmlDeviceGetMemoryInfo(const Card* card, Memory* memory) {
  const uint64_t bytes = card->memory_bytes;
  return Give(memory, Memory{bytes, bytes, 0});
}

Result nvmlDeviceGetCudaComputeCapability(const Card* card, int* major,
                                          int* minor) {
  *major = card->sm / 10;
  return Give(minor, card->sm % 10);
}

Result nvmlDeviceGetMaxPcieLinkGeneration(const Card* card, unsigned* number) {
  const int rate = card->link_megabytes_per_second;
  return Give(number, rate < 1000 ? 1 : (rate <= 12000 ? 3 : 4));
}

Result nvmlDeviceGetCurrPcieLinkWidth(const Card* card, unsigned* lanes) {
  if (Has("narrow", card)) return Give(lanes, 1);
  return Give(lanes, card->link_megabytes_per_second < 12000 ? 4 : 16);
}

Result nvmlDeviceGetPersistenceMode(const Card* card, int* mode) {
  return Give(mode, !Has("forgetful", card));
}

Result nvmlDeviceGetTemperature(const Card* card, int /*sensor*/,
                                unsigned* celsius) {
  return Give(celsius, Has("hot", card) ? 91 : 40);
}

Result nvmlDeviceGetCurrentClocksThrottleReasons(const Card* card,
                                                 uint64_t* reasons) {
  if (Has("hot", card)) return Give(reasons, 0x20);
  return Give(reasons, Has("capped", card) ? 0x4 : 0x1);
}

Result nvmlDeviceGetClockInfo(const Card* card, int /*clock*/, unsigned* rate) {
  const bool slowed = Has("hot", card) || Has("capped", card);
  return Give(rate, card->megahertz / (slowed ? 2 : 1));
}

Result nvmlDeviceGetMaxClockInfo(const Card* card, int /*clock*/,
                                 unsigned* rate) {
  return Give(rate, card->megahertz);
}

Result nvmlDeviceGetEnforcedPowerLimit(const Card* card, unsigned* limit) {
  return Give(limit, kDefaultMilliwatts / (Has("capped", card) ? 2 : 1));
}

Result nvmlDeviceGetPowerManagementDefaultLimit(const Card* /*card*/,
                                                unsigned* limit) {
  return Give(limit, kDefaultMilliwatts);
}

Result nvmlDeviceGetNvLinkState(const Card* card, unsigned link, int* active) {
  if (!Has("nvlink", card)) return kNotSupported;
  return link < kNvLinks ? Give(active, 1) : kInvalidArgument;
}

Result nvmlDeviceGetNvLinkRemotePciInfo_v2(const Card* card, unsigned /*link*/,
                                           PciInfo* pci) {
  return GivePci(pci, card->slot ^ 1);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
