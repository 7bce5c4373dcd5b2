#include "transport/shared_ring.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <new>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "base/units.h"
#include "transport/waiting.h"

namespace motley {
namespace {

// A slot is a line that holds the message's size, and then the message.
constexpr int64_t kLineBytes = 64;

// Long enough for the coordinator to answer a token with the next step.
constexpr absl::Duration kRingSpinTime = absl::Microseconds(300);

// A count that one process raises and the other waits on.
struct alignas(kLineBytes) Counter {
  void Raise(int64_t to) {
    value = to;
    Wake();
  }

  void Wake() {
    ++rings;
    if (sleepers > 0) WakeAll(&rings);
  }

  absl::Status AwaitAbove(int64_t floor, const std::atomic<bool>& cancelled,
                          absl::Time deadline) {
    for (;;) {
      // Read first: the kernel then refuses to sleep through a later Wake().
      const uint32_t heard = rings;
      if (cancelled) return absl::CancelledError("the channel was closed");
      if (value > floor) return absl::OkStatus();
      const absl::Duration left = deadline - absl::Now();
      if (left <= absl::ZeroDuration()) {
        return absl::DeadlineExceededError("the other end did not keep up");
      }
      ++sleepers;
      SleepOn(&rings, heard, left);
      --sleepers;
    }
  }

  std::atomic<int64_t> value = 0;
  std::atomic<uint32_t> rings = 0;
  std::atomic<uint32_t> sleepers = 0;
};
static_assert(std::atomic<int64_t>::is_always_lock_free);

struct Header {
  int64_t slots;
  int64_t slot_bytes;
  Counter sent;
  Counter released;  // Messages that the receiver has finished with.
};

class SharedRing final : public Channel {
 public:
  SharedRing(MappedMemory memory, bool spin)
      : memory_(std::move(memory)),
        header_(*reinterpret_cast<Header*>(memory_.data())),
        spin_(spin) {}

  absl::Status Send(std::initializer_list<Bytes> parts,
                    absl::Time deadline) override {
    uint64_t size = 0;
    for (const Bytes part : parts) size += part.size();
    RETURN_IF_ERROR(CheckSize(size));
    RETURN_IF_ERROR(header_.released.AwaitAbove(next_ - header_.slots,
                                                cancelled_, deadline));
    std::memcpy(NextSlot(), &size, sizeof(size));
    std::byte* end = NextSlot() + kLineBytes;
    for (const Bytes part : parts) end = std::ranges::copy(part, end).out;
    header_.sent.Raise(++next_);
    return absl::OkStatus();
  }

  absl::StatusOr<Bytes> Receive(absl::Time deadline) override {
    header_.released.Raise(next_);
    if (spin_)
      SpinUntil([&] { return header_.sent.value > next_; }, kRingSpinTime);
    RETURN_IF_ERROR(header_.sent.AwaitAbove(next_, cancelled_, deadline));
    uint64_t size = 0;
    std::memcpy(&size, NextSlot(), sizeof(size));
    RETURN_IF_ERROR(CheckSize(size));
    const Bytes message(NextSlot() + kLineBytes, size);
    ++next_;
    return message;
  }

  void Cancel() override {
    cancelled_ = true;
    header_.sent.Wake();
    header_.released.Wake();
  }

 private:
  std::byte* NextSlot() const {
    return memory_.data() + sizeof(Header) +
           next_ % header_.slots * header_.slot_bytes;
  }

  absl::Status CheckSize(uint64_t bytes) const {
    const uint64_t room = header_.slot_bytes - kLineBytes;
    if (bytes <= room) return absl::OkStatus();
    return absl::OutOfRangeError(absl::StrFormat(
        "a message of %d bytes does not fit a slot of %d", bytes, room));
  }

  const MappedMemory memory_;
  Header& header_;
  const bool spin_;
  int64_t next_ = 0;  // The number of the next message to send or receive.
  std::atomic<bool> cancelled_ = false;
};

}  // namespace

absl::StatusOr<FileDescriptor> CreateSharedRing(int messages,
                                                int64_t message_bytes) {
  const int64_t slots = messages + 1;
  const int64_t slot_bytes = kLineBytes + RoundUp(message_bytes, kLineBytes);
  ASSIGN_OR_RETURN(FileDescriptor fd,
                   CreateSharedMemory("motley-ring", int64_t{sizeof(Header)} +
                                                         slots * slot_bytes));
  ASSIGN_OR_RETURN(const MappedMemory memory, MappedMemory::Shared(fd.get()));
  new (memory.data()) Header{.slots = slots, .slot_bytes = slot_bytes};
  return fd;
}

absl::StatusOr<std::unique_ptr<Channel>> OpenSharedRing(int fd, bool spin) {
  ASSIGN_OR_RETURN(MappedMemory memory, MappedMemory::Shared(fd));
  const auto* header = reinterpret_cast<const Header*>(memory.data());
  const int64_t body_bytes = memory.size() - int64_t{sizeof(Header)};
  if (body_bytes <= 0 || header->slots < 1 || header->slot_bytes < kLineBytes ||
      body_bytes / header->slots != header->slot_bytes) {
    return absl::InvalidArgumentError(
        absl::StrFormat("descriptor %d is not a ring", fd));
  }
  return std::make_unique<SharedRing>(std::move(memory), spin);
}

}  // namespace motley
