#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_LOOP_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_LOOP_H_

#include <cstddef>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "coordinator/chat/jinja/value.h"

namespace motley::jinja {

// The state of a `for`, which its body sees as `loop`.
//
// The loop's `if` is asked about an item only when that item is needed, since
// the body may change a namespace that the condition reads.
class Loop {
 public:
  using Condition = std::function<bool(const Value&)>;

  // `candidates` is a list. Without a `condition`, all of them are items.
  Loop(Value candidates, Condition condition)
      : memory_(candidates.list().budget()),
        candidates_(std::move(candidates)),
        condition_(std::move(condition)) {}

  const Value& candidates() const { return candidates_; }

  // Moves to the next item and returns it, or null at the end.
  const Value* Next() { return ItemAt(started_++); }
  // Drops the condition, which a loop kept in a namespace would outlive.
  void Finish() { condition_ = nullptr; }

  // index, last, previtem and the like. Undefined for any other name.
  Value Attribute(absl::string_view name);
  size_t index() const { return started_ - 1; }
  // Whether `state` differs from that of the last call.
  bool Changed(absl::string_view state);

 private:
  // Null past the end.
  const Value* ItemAt(size_t index);

  Reservation memory_;
  Value candidates_;
  Condition condition_;
  size_t asked_ = 0;
  std::vector<const Value*> items_;
  size_t started_ = 0;
  std::optional<Text> last_state_;
};

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_LOOP_H_
