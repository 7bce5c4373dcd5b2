#include "transport/board_mirror.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "base/status.h"
#include "transport/shared_group.h"
#include "transport/waiting.h"

namespace motley {
namespace {

constexpr absl::Duration kShortestPoll = absl::Microseconds(20);
constexpr absl::Duration kLongestPoll = absl::Seconds(1);

}  // namespace

absl::StatusOr<std::unique_ptr<BoardMirror>> BoardMirror::Open(int fd,
                                                               bool poll) {
  std::unique_ptr<BoardMirror> mirror(new BoardMirror(poll));
  for (int m = 0; m == 0 || m < mirror->board().members; ++m) {
    ASSIGN_OR_RETURN(mirror->members_.emplace_back(),
                     OpenSharedGroup(fd, m, /*spin=*/false));
  }
  std::atomic_ref(mirror->board().header->relayed) = 1;
  return mirror;
}

absl::StatusOr<BoardMirror::Posting> BoardMirror::Await(int member,
                                                        uint32_t round) {
  Board::Seat& seat = board().seats[member];
  uint32_t& bell = board().header->relay_bell;
  absl::Time quiet_since = absl::Now();
  for (;;) {
    // Read first: the kernel then refuses to sleep through a later ring.
    const uint32_t heard = std::atomic_ref(bell);
    if (cancelled_) return absl::CancelledError("the board was closed");
    if (Board::Reached(std::atomic_ref(seat.round), round)) break;
    SleepOn(&bell, heard,
            poll_ ? std::clamp((absl::Now() - quiet_since) / 8, kShortestPoll,
                               kLongestPoll)
                  : absl::InfiniteDuration());
    if (std::atomic_ref(bell) != heard) quiet_since = absl::Now();
  }
  return Posting{
      seat.cols[round % 2],
      {reinterpret_cast<const std::byte*>(board().slot(member, round)),
       seat.floats[round % 2] * sizeof(float)}};
}

absl::Status BoardMirror::Post(int member, uint32_t round,
                               const Posting& posting) {
  const auto floats =
      static_cast<int64_t>(posting.floats.size() / sizeof(float));
  if (posting.floats.size() % sizeof(float) != 0 ||
      floats > board().slot_floats || posting.cols.begin < 0 ||
      posting.cols.end < posting.cols.begin) {
    return absl::DataLossError("a member's sums arrived garbled");
  }
  std::ranges::copy(posting.floats,
                    reinterpret_cast<std::byte*>(board().slot(member, round)));
  board().seats[member].cols[round % 2] = posting.cols;
  board().seats[member].floats[round % 2] = floats;
  members_[member]->Arrive(round);
  return absl::OkStatus();
}

void BoardMirror::Alert() { Ring(board().header->relay_bell); }

void BoardMirror::Cancel() {
  cancelled_ = true;
  Alert();
}

}  // namespace motley
