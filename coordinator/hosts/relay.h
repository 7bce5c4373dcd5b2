#ifndef MOTLEY_COORDINATOR_HOSTS_RELAY_H_
#define MOTLEY_COORDINATOR_HOSTS_RELAY_H_

#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "coordinator/hosts/line.h"
#include "coordinator/hosts/wires.h"
#include "coordinator/supervisor/links.h"
#include "transport/board_mirror.h"
#include "transport/channel.h"

namespace motley {

// One machine's ends of a plan's wires, with a thread for each. Every machine
// has all of the plan's rings and boards, and the relay stands in for whoever
// is elsewhere. So workers, and a card's kernels, see only shared memory.
class Relay {
 public:
  // Returns the line to machine `other` for the wire at `index` in WiresOf().
  using Connector = absl::FunctionRef<absl::StatusOr<std::unique_ptr<Line>>(
      int index, int other)>;
  using OnFailure = std::function<void(const absl::Status&)>;

  // Start it before the workers. `on_failure` hears, on any thread and until
  // the destructor returns, of each wire that stops.
  static absl::StatusOr<std::unique_ptr<Relay>> Start(
      const internal::Plan& plan, int machine, const Links& links,
      Connector connect, const OnFailure& on_failure);
  ~Relay();

 private:
  struct End {
    Wire wire;
    std::unique_ptr<Line> line;
    std::vector<std::unique_ptr<Channel>> rings;
    // If the stage has members both here and elsewhere.
    BoardMirror* board = nullptr;
    std::jthread thread;
  };

  Relay() = default;

  // Each runs until it fails.
  static absl::Status SendRing(const End& end);
  static absl::Status ReceiveRing(const End& end);
  static absl::Status SendBoard(const End& end);
  static absl::Status ReceiveBoard(const End& end);

  std::map<int, std::unique_ptr<BoardMirror>> boards_;  // By stage.
  std::vector<std::unique_ptr<End>> ends_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_RELAY_H_
