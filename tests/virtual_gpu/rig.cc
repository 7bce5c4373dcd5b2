#include "tests/virtual_gpu/rig.h"

#include <charconv>
#include <cstdio>
#include <utility>

#include "base/units.h"
#include "tests/virtual_gpu/ailments.h"
#include "tests/virtual_gpu/fault.h"
#include "tests/virtual_gpu/memory.h"
#include "tests/virtual_gpu/streams.h"

namespace motley::virtual_gpu {
namespace {

thread_local int current_device = 0;

void SetCards(Rig& rig, std::string_view list) {
  std::string error;
  rig.has_driver = true;
  rig.shared_limits.clear();
  rig.cards = ParseCards(list, error);
  if (!error.empty()) Fault("%s", error.c_str());
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    rig.cards = VisibleCards(rig.cards, visible);
  }
  std::erase_if(rig.cards, HasFallenOff);
}

void SetBrokenInstruction(Rig& rig, std::string_view name) {
  rig.broken_instruction = name;
  if (!name.empty() && name != "dp4a" && name != "hfma2" && name != "mma") {
    Fault("cannot break '%s'; choose dp4a, hfma2 or mma",
          rig.broken_instruction.c_str());
  }
}

Rig* RigFromEnvironment() {
  auto* rig = new Rig;
  if (const char* list = std::getenv("MOTLEY_VIRTUAL_CARDS")) {
    SetCards(*rig, list);
  }
  if (const char* backwards = std::getenv("MOTLEY_VIRTUAL_BACKWARDS")) {
    rig->backwards = std::string_view(backwards) == "1";
  }
  if (const char* name = std::getenv("MOTLEY_VIRTUAL_BROKEN")) {
    SetBrokenInstruction(*rig, name);
  }
  return rig;
}

cudaUUID_t UuidBytes(std::string text) {
  text.erase(0, text.find('-'));
  std::erase(text, '-');
  cudaUUID_t uuid = {};
  for (size_t i = 0; i < sizeof(uuid.bytes); ++i) {
    int byte = 0;
    std::from_chars(&text[2 * i], &text[2 * i + 2], byte, 16);
    uuid.bytes[i] = static_cast<char>(byte);
  }
  return uuid;
}

}  // namespace

std::unique_lock<std::recursive_mutex> Lock() {
  static auto* const kMutex = new std::recursive_mutex;
  return std::unique_lock(*kMutex);
}

Rig& TheRig() {
  static Rig* const kRig = RigFromEnvironment();
  return *kRig;
}

int CurrentDevice() { return current_device; }

cudaError_t CheckDevice(int device) {
  const Rig& rig = TheRig();
  if (!rig.has_driver) return Fail(cudaErrorInsufficientDriver);
  if (rig.cards.empty()) return Fail(cudaErrorNoDevice);
  if (device < 0 || device >= std::ssize(rig.cards)) {
    return Fail(cudaErrorInvalidDevice);
  }
  return cudaSuccess;
}

void Install(std::string_view cards) {
  const auto lock = Lock();
  for (int device = 0; device < std::ssize(TheRig().cards); ++device) {
    if (UsedBytes(device) > 0) Fault("device memory was never freed");
  }
  ResetStreams();
  SetCards(TheRig(), cards);
  current_device = 0;
  cudaGetLastError();
}

void RunThreadsBackwards(bool backwards) {
  const auto lock = Lock();
  TheRig().backwards = backwards;
}

void BreakInstruction(std::string_view name) {
  const auto lock = Lock();
  SetBrokenInstruction(TheRig(), name);
}

void MeterTraffic(bool on) {
  const auto lock = Lock();
  TheRig().meters = on;
}

Counts TakeCounts() {
  const auto lock = Lock();
  return std::exchange(TheRig().counts, {});
}

}  // namespace motley::virtual_gpu

namespace gpu = motley::virtual_gpu;

cudaError_t cudaDriverGetVersion(int* version) {
  const auto lock = gpu::Lock();
  // That of driver 580, the last for the old cards.
  *version = gpu::TheRig().has_driver ? 13000 : 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const auto lock = gpu::Lock();
  if (const cudaError_t error = gpu::CheckDevice(0)) return error;
  *count = gpu::TheRig().cards.size();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const auto lock = gpu::Lock();
  if (const cudaError_t error = gpu::CheckDevice(device)) return error;
  const gpu::Card& card = gpu::TheRig().cards[device];
  cudaDeviceProp& p = *properties = {};
  std::snprintf(p.name, sizeof(p.name), "Virtual %s", card.name);
  p.uuid = gpu::UuidBytes(card.uuid);
  p.major = card.sm / 10;
  p.minor = card.sm % 10;
  p.multiProcessorCount = card.multiprocessors;
  p.totalGlobalMem = card.memory_bytes;
  p.sharedMemPerBlock = gpu::kDefaultSharedBytes;
  p.sharedMemPerBlockOptin = card.block_shared_kib * motley::kKiB;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  const auto lock = gpu::Lock();
  if (const cudaError_t error = gpu::CheckDevice(device)) return error;
  gpu::current_device = device;
  return cudaSuccess;
}

cudaError_t cudaSetDeviceFlags(unsigned /*flags*/) {
  const auto lock = gpu::Lock();
  return gpu::CheckDevice();
}

cudaError_t cudaDeviceReset() {
  const auto lock = gpu::Lock();
  if (const cudaError_t error = gpu::CheckDevice()) return error;
  if (gpu::UsedBytes(gpu::current_device) > 0) {
    gpu::Fault("cudaDeviceReset() would destroy memory that is not yet freed");
  }
  return cudaSuccess;
}
