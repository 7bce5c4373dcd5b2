#include "transport/shared_group.h"

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "base/units.h"
#include "transport/waiting.h"

namespace motley {
namespace {

// Longer than a card takes over half a layer when it generates.
constexpr absl::Duration kGroupSpinTime = absl::Milliseconds(5);

class SharedGroup final : public Group {
 public:
  SharedGroup(MappedMemory memory, const Board& board, bool spin)
      : memory_(std::move(memory)), board_(board), spin_(spin) {}

  const Board& board() const override { return board_; }

  void Arrive(uint32_t round) override {
    std::atomic_ref(seats()[board_.own].round) = round;
    if (board_.header->relayed != 0) Ring(board_.header->relay_bell);
    const auto sleeps = [](Board::Seat& seat) {
      return std::atomic_ref(seat.sleeping) != 0;
    };
    // Only the last to arrive has news.
    if (!std::ranges::any_of(seats(), sleeps) || !AllArrived(round)) return;
    Ring(board_.header->bell);
  }

  void Await(uint32_t round, const std::function<void()>& rest) override {
    if (AllArrived(round)) return;
    const absl::Time start = absl::Now();
    if (spin_ && SpinUntil([&] { return AllArrived(round); }, kGroupSpinTime))
      return;
    rest();
    const std::atomic_ref sleeping(seats()[board_.own].sleeping);
    sleeping = 1;
    for (;;) {
      // Read first: the kernel then refuses to sleep through a later ring.
      const uint32_t heard = std::atomic_ref(board_.header->bell);
      if (AllArrived(round)) break;
      // A card cannot ring, so look again: the later, the less often.
      SleepOn(&board_.header->bell, heard,
              std::max((absl::Now() - start) / 8, absl::Microseconds(200)));
    }
    sleeping = 0;
  }

 private:
  std::span<Board::Seat> seats() const {
    return {board_.seats, static_cast<size_t>(board_.members)};
  }

  bool AllArrived(uint32_t round) const {
    return std::ranges::all_of(seats(), [&](Board::Seat& seat) {
      return Board::Reached(std::atomic_ref(seat.round), round);
    });
  }

  const MappedMemory memory_;
  const Board board_;
  const bool spin_;
};

Board::Header& HeaderOf(const MappedMemory& memory) {
  return *reinterpret_cast<Board::Header*>(memory.data());
}

}  // namespace

absl::StatusOr<FileDescriptor> CreateSharedGroup(int members,
                                                 int64_t slot_floats) {
  // No two members write to one cache line.
  slot_floats = RoundUp(slot_floats, alignof(Board::Seat) / sizeof(float));
  ASSIGN_OR_RETURN(
      FileDescriptor fd,
      CreateSharedMemory("motley-group", Board::Bytes(members, slot_floats)));
  ASSIGN_OR_RETURN(const MappedMemory memory, MappedMemory::Shared(fd.get()));
  HeaderOf(memory) = {.members = members, .slot_floats = slot_floats};
  return fd;
}

absl::StatusOr<std::unique_ptr<Group>> OpenSharedGroup(int fd, int member,
                                                       bool spin) {
  ASSIGN_OR_RETURN(MappedMemory memory, MappedMemory::Shared(fd));
  const Board::Header header = memory.size() < int64_t{sizeof(Board::Header)}
                                   ? Board::Header{}
                                   : HeaderOf(memory);
  if (member < 0 || member >= header.members ||
      memory.size() != Board::Bytes(header.members, header.slot_floats)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "descriptor %d is not a group with a member %d", fd, member));
  }
  const Board board =
      BoardAt(memory.data(), header.members, header.slot_floats, member);
  return std::make_unique<SharedGroup>(std::move(memory), board, spin);
}

void AbortSharedGroup(int fd) {
  const absl::StatusOr<MappedMemory> memory = MappedMemory::Shared(fd);
  if (memory.ok()) std::atomic_ref(HeaderOf(*memory).aborted) = 1;
}

}  // namespace motley
