// Which of a plan's rings and boards cross from one machine to another.

#ifndef MOTLEY_COORDINATOR_HOSTS_WIRES_H_
#define MOTLEY_COORDINATOR_HOSTS_WIRES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "motley/internal/plan.pb.h"

namespace motley {

// One way, and straight from the machine that writes to one that reads.
struct Wire {
  enum class Kind : uint8_t {
    // What goes into the rings of `members`, who are on `to`. It crosses once,
    // however many they are. After the last stage comes the coordinator's ring.
    kRing,
    // What `members`, who are on `from`, post on the stage's board.
    kBoard,
  };

  bool operator==(const Wire&) const = default;

  Kind kind = Kind::kRing;
  int stage = 0;
  int from = 0;
  int to = 0;
  std::vector<int> members;
};

// In the same order on every machine.
std::vector<Wire> WiresOf(const internal::Plan& plan);

// "host box", or "the server".
std::string NameOfMachine(const internal::Plan& plan, int machine);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_WIRES_H_
