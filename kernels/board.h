#ifndef MOTLEY_KERNELS_BOARD_H_
#define MOTLEY_KERNELS_BOARD_H_

#include <cstddef>
#include <cstdint>

#include "base/range.h"

namespace motley {

// Host memory that all members of a group see, cards too.
//
// They go through numbered rounds together. In each, a member writes some
// columns of a matrix to its slot, arrives, waits for the others to arrive, and
// reads their slots. Two slots a member are enough: nobody arrives at a round
// before reading the last.
struct Board {
  // Only its member writes to a seat, which has a cache line to itself.
  struct alignas(128) Seat {
    uint32_t round;     // The latest that it has arrived at.
    Range cols[2];      // What each of its slots holds.
    int64_t floats[2];  // And how much of it.
    uint32_t sleeping;  // Whether it needs waking.
  };

  struct alignas(128) Header {
    int64_t members;
    int64_t slot_floats;
    uint32_t bell;     // What sleepers wait on.
    uint32_t aborted;  // Tells cards to stop waiting.
    // Whether a relay copies the slots to other machines, and what it waits on.
    uint32_t relayed;
    uint32_t relay_bell;
  };

  static constexpr int64_t Bytes(int members, int64_t slot_floats) {
    return sizeof(Header) +
           members * (sizeof(Seat) + 2 * slot_floats * sizeof(float));
  }

  // Counts wrap around.
  static constexpr bool Reached(uint32_t arrived, uint32_t round) {
    return static_cast<int32_t>(arrived - round) >= 0;
  }

  constexpr float* slot(int member, uint32_t round) const {
    return slots + (2 * member + round % 2) * slot_floats;
  }

  // The parts of one piece of memory, in this order.
  Header* header = nullptr;
  Seat* seats = nullptr;
  float* slots = nullptr;

  int members = 0;
  int64_t slot_floats = 0;
  int own = 0;
};

// Lays a board over Board::Bytes() of memory.
inline Board BoardAt(void* memory, int members, int64_t slot_floats, int own) {
  auto* header = static_cast<Board::Header*>(memory);
  auto* seats = reinterpret_cast<Board::Seat*>(header + 1);
  return {header,  seats,       reinterpret_cast<float*>(seats + members),
          members, slot_floats, own};
}

}  // namespace motley

#endif  // MOTLEY_KERNELS_BOARD_H_
