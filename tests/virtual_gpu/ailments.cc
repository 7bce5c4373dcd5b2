#include "tests/virtual_gpu/ailments.h"

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

#include "tests/virtual_gpu/fault.h"
#include "tests/virtual_gpu/rig.h"

namespace motley::virtual_gpu {
namespace {

struct Ailment {
  bool operator==(const Ailment&) const = default;

  std::string kind;  // Empty if the card is well.
  int64_t number = 0;
  bool once = false;
};

bool has_crashed = false;

const char* Path() { return std::getenv("MOTLEY_VIRTUAL_AILMENT"); }

Ailment AilmentOf(const Card& card) {
  if (Path() == nullptr) return {};
  Ailment ailment;
  int slot = -1;
  std::string once;
  std::ifstream(Path()) >> slot >> ailment.kind >> ailment.number >> once;
  ailment.once = once == "once";
  return slot == card.slot ? ailment : Ailment();
}

Ailment CurrentAilment() { return AilmentOf(TheRig().cards[CurrentDevice()]); }

// A process counts from when it first sees the ailment.
bool IsDue(const Ailment& ailment) {
  static auto& counted = *new Ailment;
  static int64_t count = 0;
  if (counted != ailment) count = 0;
  counted = ailment;
  if (++count != ailment.number) return false;
  if (ailment.once) std::remove(Path());
  return true;
}

cudaError_t Outcome() {
  return has_crashed ? Fail(kLaunchFailure) : cudaSuccess;
}

}  // namespace

bool HasFallenOff(const Card& card) { return AilmentOf(card).kind == "gone"; }

size_t UncrowdedBytes() {
  const Ailment ailment = CurrentAilment();
  return ailment.kind == "crowded"
             ? ailment.number
             : TheRig().cards[CurrentDevice()].memory_bytes;
}

cudaError_t SufferAllocation() {
  const Ailment ailment = CurrentAilment();
  return ailment.kind == "allocation" && IsDue(ailment)
             ? Fail(cudaErrorMemoryAllocation)
             : Outcome();
}

cudaError_t SufferLaunch() {
  const Ailment ailment = CurrentAilment();
  if (ailment.kind == "hang" && IsDue(ailment)) {
    for (;;) pause();
  }
  has_crashed |=
      ailment.kind == "gone" || (ailment.kind == "launch" && IsDue(ailment));
  return Outcome();
}

cudaError_t SufferUpload(const void* host, size_t bytes) {
  if (const Ailment ailment = CurrentAilment(); ailment.kind == "word") {
    const auto word = static_cast<uint32_t>(ailment.number);
    has_crashed |= memmem(host, bytes, &word, sizeof(word)) != nullptr;
  }
  return Outcome();
}

}  // namespace motley::virtual_gpu
