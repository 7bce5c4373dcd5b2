#ifndef MOTLEY_COORDINATOR_CHAT_GRAMMAR_AUTOMATON_H_
#define MOTLEY_COORDINATOR_CHAT_GRAMMAR_AUTOMATON_H_

#include <array>
#include <compare>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/strings/string_view.h"
#include "coordinator/chat/grammar/network.h"

namespace motley::grammar {

using State = int32_t;

// No text is left that could match.
inline constexpr State kDead = 0;

// Follows a network byte by byte, and makes its states as they are reached.
//
// It is Earley's recogniser, so any grammar will do: ambiguous or left
// recursive. But an item names the callers that wait for its rule, where
// Earley's names a position. Equal sets are shared, so the same place in a
// grammar is the same state wherever it occurs in a text, and a step that has
// been taken before is one look-up.
class Automaton {
 public:
  // A unit is about one visit to an item, or 16 bytes of new memory.
  static constexpr int64_t kWorkOfTask = 1'000'000;

  // `network` must outlive it. `horizon` is for Blurred().
  Automaton(const Network& network, int horizon);

  // Gives the calls that follow a fixed amount of work. When they have used it
  // up, their results mean nothing.
  void BeginTask() { work_left_ = kWorkOfTask; }
  int64_t work_done() const { return kWorkOfTask - work_left_; }
  bool overworked() const { return work_left_ < 0; }

  int64_t bytes() const { return bytes_; }

  State Start();
  // The same place as `state` in another automaton of the network.
  State Import(const Automaton& other, State state);
  // A state that texts of up to `horizon` bytes cannot tell from this one. All
  // counts of a repetition that are far from its bounds give the same.
  State Blurred(State state);

  State Next(State state, uint8_t byte) {
    const State next = table_[state * classes_ + class_of_[byte]];
    return next != kUnknown ? next : Explore(state, byte);
  }
  State Next(State state, absl::string_view bytes);
  // The first later byte that the network can tell from this one, or 256.
  int NextClass(uint8_t byte) const { return class_ends_[byte]; }

  bool IsComplete(State state) const;

  // The nodes at which a whole token can be taken.
  std::vector<Node> TokenNodes(State state) const;
  // Joins the ways in which those take `token` to the state `by_spelling`.
  State TakeToken(State state, int32_t token, bool is_text, State by_spelling);

 private:
  static constexpr State kUnknown = -1;
  // In place of a set of callers.
  static constexpr int32_t kNobody = -2;  // For `root`.
  static constexpr int32_t kHere = -1;    // The set that is being made.

  struct Item {
    auto operator<=>(const Item&) const = default;
    template <typename H>
    friend H AbslHashValue(H hash, const Item& i) {
      return H::combine_contiguous(
          std::move(hash), reinterpret_cast<const char*>(&i), sizeof(i));
    }

    Item At(int32_t other_node) const { return {other_node, 0, rule, callers}; }

    int32_t node;
    int32_t count;  // At a call, how often its rule has run.
    // At kRuleEnd, those of `callers` go on that called `rule`.
    int32_t rule;
    int32_t callers;
  };
  using Items = std::vector<Item>;

  // Numbers sets in the order in which they first come.
  struct Sets {
    absl::node_hash_map<Items, int32_t> numbers;
    std::vector<const Items*> items;
  };

  using Copies = absl::flat_hash_map<int32_t, int32_t>;  // Of sets of callers.

  State Copy(const Automaton& from, State state, bool blur, Copies& copies);
  int32_t BlurredCount(const Item& item) const;
  State Explore(State state, uint8_t byte);
  State Close(const Items& others = {});
  void Enter(const Item& item, Items& callers);
  void Return(const Item& item);
  int32_t Intern(Items items, Sets& sets);
  State InternState(Items items);
  int32_t InternCallers(Items callers);

  const Network& network_;
  const int horizon_;
  // Bytes that the network cannot tell apart are one class.
  std::array<uint8_t, 256> class_of_;
  std::array<int, 256> class_ends_;
  int classes_ = 0;

  // A state has the items that can take input, and `root`'s end if it is there.
  Sets states_;
  std::vector<State> table_;  // [states, classes]
  // Items at calls, in the order of the rules that they wait for. In them kHere
  // stands for their own set, and any other set is an earlier one.
  Sets callers_;
  Copies blurred_;

  int64_t bytes_ = 0;
  int64_t work_left_ = 0;

  // For Close().
  Items pending_;
  absl::flat_hash_set<Item> seen_;
};

}  // namespace motley::grammar

#endif  // MOTLEY_COORDINATOR_CHAT_GRAMMAR_AUTOMATON_H_
