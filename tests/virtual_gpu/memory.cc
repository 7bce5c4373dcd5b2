#include "tests/virtual_gpu/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/units.h"
#include "tests/virtual_gpu/ailments.h"
#include "tests/virtual_gpu/fault.h"
#include "tests/virtual_gpu/meter.h"
#include "tests/virtual_gpu/rig.h"
#include "tests/virtual_gpu/streams.h"

namespace motley::virtual_gpu {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kGapBytes = kMiB;
constexpr size_t kPoisonFileBytes = 4 * kMiB;
constexpr size_t kGranuleBytes = 512;  // What a card counts memory in.

constexpr int kHost = -1;  // The "device" of pinned memory, which stays open.

using Bytes = std::span<std::byte>;

bool Holds(Bytes range, const void* start, size_t bytes) {
  const size_t offset = reinterpret_cast<uintptr_t>(start) -
                        reinterpret_cast<uintptr_t>(range.data());
  return offset <= range.size() && bytes <= range.size() - offset;
}

struct Allocation {
  Bytes pages() const {
    return range.subspan(kGapBytes, range.size() - 2 * kGapBytes);
  }
  Bytes guard_before() const { return {pages().data(), data.data()}; }
  Bytes guard_after() const { return {data.end(), pages().end()}; }

  void SetOpen(bool now_open) {
    if (open == now_open) return;
    open = now_open;
    if (mprotect(pages().data(), pages().size(),
                 open ? PROT_READ | PROT_WRITE : PROT_NONE) != 0) {
      Fault("the host cannot protect device memory: %m");
    }
  }

  Bytes range;  // With the gaps.
  Bytes data;
  int device = 0;
  bool open = false;
};

struct Registered {
  Bytes range;
};

// Both by the start of their range.
auto& allocations = *new std::map<const void*, Allocation>;
auto& registered = *new std::map<const void*, Registered>;

template <typename Entry>
Entry* Find(std::map<const void*, Entry>& entries, const void* address) {
  auto after = entries.upper_bound(address);
  if (after == entries.begin()) return nullptr;
  Entry& entry = (--after)->second;
  return Holds(entry.range, address, 1) ? &entry : nullptr;
}

std::unique_ptr<Meter> meter;
struct sigaction previous_action;

void ExplainSegfault(int /*signal*/, siginfo_t* info, void* /*context*/) {
  auto* address = static_cast<std::byte*>(info->si_addr);
  const Allocation* near = Find(allocations, address);
  if (running_kernel == nullptr) {
    if (near != nullptr && near->device != kHost) {
      Fault("host code touched device memory; copy it first");
    }
    sigaction(SIGSEGV, &previous_action, nullptr);  // It will happen again.
    return;
  }
  if (near == nullptr) {
    Fault("a kernel touched %p, which is not allocated, or is freed", address);
  }
  if (!near->open) Fault("a kernel touched the memory of another card");
  if (meter && Holds(near->pages(), address, 1)) return meter->Touch(address);
  Fault("out of bounds: a kernel touched byte %td of an allocation of %zu",
        address - near->data.data(), near->data.size());
}

bool CatchSegfaults() {
  struct sigaction action = {};
  action.sa_sigaction = ExplainSegfault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  return sigaction(SIGSEGV, &action, &previous_action) == 0;
}

int MakePoisonFile() {
  const int file = memfd_create("virtual GPU poison", MFD_CLOEXEC);
  const std::vector<uint8_t> poison(kPoisonFileBytes, kPoison);
  if (write(file, poison.data(), poison.size()) != std::ssize(poison)) {
    Fault("the host cannot make a file in memory: %m");
  }
  return file;
}

// Null `at` is anywhere, and `file` -1 is no memory at all.
std::byte* Map(std::byte* at, size_t bytes, int file) {
  void* start = mmap(at, bytes, PROT_NONE,
                     MAP_PRIVATE | MAP_NORESERVE | (at ? MAP_FIXED : 0) |
                         (file < 0 ? MAP_ANONYMOUS : 0),
                     file, 0);
  if (start == MAP_FAILED) Fault("the host cannot map %zu bytes: %m", bytes);
  return static_cast<std::byte*>(start);
}

// The pages are copy-on-write views of one poisoned file, so only those that
// get written cost the host anything. The data ends as near the gap as it can.
void* Allocate(int device, size_t bytes) {
  if (bytes == 0) return nullptr;
  [[maybe_unused]] static const bool kCatching = CatchSegfaults();
  static const int kPoisonFile = MakePoisonFile();
  const size_t aligned = RoundUp(bytes, kAlignment);
  const size_t paged = RoundUp(aligned, getpagesize());
  const size_t total = paged + 2 * kGapBytes;
  std::byte* start = Map(nullptr, total, -1);
  for (size_t done = 0; done < paged; done += kPoisonFileBytes) {
    Map(start + kGapBytes + done, min(kPoisonFileBytes, paged - done),
        kPoisonFile);
  }
  Allocation& allocation = allocations[start] = {
      {start, total}, {start + kGapBytes + paged - aligned, bytes}, device};
  allocation.SetOpen(true);
  SetGuard(allocation.guard_before());
  SetGuard(allocation.guard_after());
  allocation.SetOpen(device == kHost);
  ++TheRig().counts.allocations;
  return allocation.data.data();
}

// The addresses stay taken, so that a stale pointer never works again.
cudaError_t Free(const void* pointer, bool pinned) {
  if (pointer == nullptr) return cudaSuccess;
  const Allocation* allocation = Find(allocations, pointer);
  if (allocation == nullptr || allocation->data.data() != pointer ||
      (allocation->device == kHost) != pinned) {
    Fault("memory was freed twice, or by the wrong function");
  }
  if (const cudaError_t error =
          WaitForDevice(pinned ? kAllDevices : allocation->device)) {
    return error;
  }
  LiftGuard(allocation->guard_before());
  LiftGuard(allocation->guard_after());
  allocations.erase(
      Map(allocation->range.data(), allocation->range.size(), -1));
  return cudaSuccess;
}

cudaError_t CheckMayAllocate() {
  if (const cudaError_t error = CheckDevice()) return error;
  if (const cudaError_t error = SufferAllocation()) return error;
  return CheckNotCapturing("memory cannot be allocated during a capture");
}

}  // namespace

int64_t UsedBytes(int device) {
  int64_t bytes = 0;
  for (const auto& [start, allocation] : allocations) {
    if (allocation.device != device) continue;
    bytes += RoundUp(allocation.data.size(), kGranuleBytes);
  }
  return bytes;
}

Place PlaceOf(const void* start, size_t bytes) {
  if (const Allocation* allocation = Find(allocations, start)) {
    if (Holds(allocation->data, start, bytes)) {
      return allocation->device == kHost ? Place::kPinned : Place::kDevice;
    }
    Fault("out of bounds: %zu bytes from byte %td of an allocation of %zu",
          bytes, static_cast<const std::byte*>(start) - allocation->data.data(),
          allocation->data.size());
  }
  if (const Registered* entry = Find(registered, start)) {
    if (Holds(entry->range, start, bytes)) return Place::kPinned;
    Fault("out of bounds: %zu bytes run past the end of pinned memory", bytes);
  }
  return Place::kPageable;
}

void OpenDevice(int device) {
  for (auto& [start, allocation] : allocations) {
    allocation.SetOpen(allocation.device == device ||
                       allocation.device == kHost);
  }
}

void OpenAllocation(const void* start, size_t bytes) {
  if (PlaceOf(start, bytes) != Place::kDevice) {
    Fault("%p is not device memory, or is freed", start);
  }
  Find(allocations, start)->SetOpen(true);
}

void CloseAll() { OpenDevice(kHost); }

void Fill(void* start, int value, size_t bytes) {
  OpenAllocation(start, bytes);
  Bytes rest(static_cast<std::byte*>(start), bytes);
  // Fresh pages are zero, and again cost nothing until they are written.
  if (value == 0 && bytes >= kMiB) {
    const size_t head = -reinterpret_cast<uintptr_t>(start) % getpagesize();
    const size_t whole = (bytes - head) / getpagesize() * getpagesize();
    memset(start, 0, head);
    Find(allocations, start)->SetOpen(false);
    Map(&rest[head], whole, -1);
    Find(allocations, start)->SetOpen(true);
    rest = rest.subspan(head + whole);
  }
  memset(rest.data(), value, rest.size());
}

void StartMeter(int device) {
  std::vector<Bytes> memory;
  for (const auto& [start, allocation] : allocations) {
    if (allocation.device == device) memory.push_back(allocation.pages());
  }
  meter = std::make_unique<Meter>(std::move(memory));
}

int64_t StopMeter() { return std::exchange(meter, nullptr)->bytes(); }

void CheckGuards() {
  for (const auto& [start, allocation] : allocations) {
    if (!allocation.open) continue;
    const bool before = !GuardIsIntact(allocation.guard_before());
    if (before || !GuardIsIntact(allocation.guard_after())) {
      Fault("out of bounds: a kernel wrote %s an allocation of %zu bytes",
            before ? "before" : "after", allocation.data.size());
    }
  }
}

// Which words are pointers is unknown, so it takes for one any word that is the
// address of a page in use. Small numbers are not worth a system call.
void CheckArgument(const void* bytes, int size, int position) {
  const auto lock = Lock();
  for (int offset = 0; offset < size; offset += sizeof(void*)) {
    std::byte* word = nullptr;
    memcpy(static_cast<void*>(&word),
           static_cast<const std::byte*>(bytes) + offset, sizeof(word));
    const auto number = reinterpret_cast<uintptr_t>(word);
    if (number >> 44 == 0 || Find(allocations, word) != nullptr ||
        Find(registered, word) != nullptr ||
        Find(registered, word - 1) != nullptr) {
      continue;
    }
    unsigned char resident = 0;
    if (mincore(word - number % getpagesize(), 1, &resident) == 0 &&
        (resident & 1) != 0) {
      Fault(
          "a kernel was handed pageable host memory, at byte %d of argument %d",
          offset, position);
    }
  }
}

}  // namespace motley::virtual_gpu

namespace gpu = motley::virtual_gpu;

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  const auto lock = gpu::Lock();
  if (const cudaError_t error = gpu::CheckDevice()) return error;
  *total_bytes = gpu::TheRig().cards[gpu::CurrentDevice()].memory_bytes;
  const size_t used_bytes = gpu::UsedBytes(gpu::CurrentDevice());
  *free_bytes = std::max(gpu::UncrowdedBytes(), used_bytes) - used_bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  const auto lock = gpu::Lock();
  if (const cudaError_t error = gpu::CheckMayAllocate()) return error;
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  cudaMemGetInfo(&free_bytes, &total_bytes);
  if (bytes > free_bytes) return gpu::Fail(cudaErrorMemoryAllocation);
  *pointer = gpu::Allocate(gpu::CurrentDevice(), bytes);
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  const auto lock = gpu::Lock();
  return gpu::Free(pointer, /*pinned=*/false);
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  const auto lock = gpu::Lock();
  if (const cudaError_t error = gpu::CheckMayAllocate()) return error;
  *pointer = gpu::Allocate(gpu::kHost, bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* pointer) {
  const auto lock = gpu::Lock();
  return gpu::Free(pointer, /*pinned=*/true);
}

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned /*flags*/) {
  const auto lock = gpu::Lock();
  if (const cudaError_t error = gpu::CheckMayAllocate()) return error;
  if (pointer == nullptr || bytes == 0) {
    return gpu::Refuse(cudaErrorInvalidValue, "there is nothing to register");
  }
  const gpu::Bytes range(static_cast<std::byte*>(pointer), bytes);
  for (const auto& [start, other] : gpu::registered) {
    if (gpu::Holds(range, start, 1) || gpu::Holds(other.range, pointer, 1)) {
      return gpu::Fail(cudaErrorHostMemoryAlreadyRegistered);
    }
  }
  gpu::registered[pointer] = {range};
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* pointer) {
  const auto lock = gpu::Lock();
  if (!gpu::registered.contains(pointer)) {
    return gpu::Fail(cudaErrorHostMemoryNotRegistered);
  }
  if (const cudaError_t error = gpu::WaitForDevice(gpu::kAllDevices)) {
    return error;
  }
  gpu::registered.erase(pointer);
  return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** device, void* host,
                                     unsigned /*flags*/) {
  const auto lock = gpu::Lock();
  if (gpu::PlaceOf(host, 1) != gpu::Place::kPinned) {
    return gpu::Refuse(cudaErrorInvalidValue, "a card sees only pinned memory");
  }
  *device = host;
  return cudaSuccess;
}
