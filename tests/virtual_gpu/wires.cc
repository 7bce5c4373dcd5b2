#include "tests/virtual_gpu/wires.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <virtual_machine.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstring>

namespace motley::virtual_gpu {
namespace {

constexpr size_t kPieceFloats = 1 << 16;
constexpr size_t kWires = Wires::kMaxEnds * Wires::kMaxEnds;

// A flag that processes can wait for.
class Flag {
 public:
  void Set(bool value) {
    word_ = value ? 1 : 0;
    syscall(SYS_futex, &word_, FUTEX_WAKE, 1, nullptr, nullptr, 0);
  }
  void Await(bool value) {
    const uint32_t other = value ? 0 : 1;
    while (word_ == other) {
      syscall(SYS_futex, &word_, FUTEX_WAIT, other, nullptr, nullptr, 0);
    }
  }

 private:
  std::atomic<uint32_t> word_;
};

size_t PieceAt(size_t done, size_t count) {
  return std::min(kPieceFloats, count - done);
}

}  // namespace

struct Wires::Wire {
  Flag full;
  char label[32];
  size_t count;
  float piece[kPieceFloats];
};

std::string Wires::Create() {
  const int fd = memfd_create("virtual-nccl", MFD_CLOEXEC);
  if (fd < 0 || ftruncate(fd, kWires * sizeof(Wire)) != 0) {
    Fault("cannot make wires: %m");
  }
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(fd);
}

std::optional<Wires> Wires::Open(const char* name, int own) {
  const int fd = open(name, O_RDWR | O_CLOEXEC);
  if (fd < 0) return std::nullopt;
  void* memory = mmap(nullptr, kWires * sizeof(Wire), PROT_READ | PROT_WRITE,
                      MAP_SHARED, fd, 0);
  close(fd);
  if (memory == MAP_FAILED) return std::nullopt;
  return Wires(static_cast<Wire*>(memory), own);
}

void Wires::Write(int to, const char* label,
                  std::span<const float> values) const {
  Wire& wire = wires_[own_ * kMaxEnds + to];
  std::snprintf(wire.label, sizeof(wire.label), "%s", label);
  wire.count = values.size();
  for (size_t done = 0; done < values.size(); done += kPieceFloats) {
    std::copy_n(&values[done], PieceAt(done, values.size()), wire.piece);
    wire.full.Set(true);
    wire.full.Await(false);
  }
}

void Wires::Read(int from, const char* label, std::span<float> values) const {
  Wire& wire = wires_[from * kMaxEnds + own_];
  for (size_t done = 0; done < values.size(); done += kPieceFloats) {
    wire.full.Await(true);
    if (std::strcmp(wire.label, label) != 0 || wire.count != values.size()) {
      Fault("rank %d is at %s of %zu values, but rank %d at %s of %zu", from,
            wire.label, wire.count, own_, label, values.size());
    }
    std::copy_n(wire.piece, PieceAt(done, values.size()), &values[done]);
    wire.full.Set(false);
  }
}

}  // namespace motley::virtual_gpu
