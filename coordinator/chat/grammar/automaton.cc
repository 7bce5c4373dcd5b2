#include "coordinator/chat/grammar/automaton.h"

#include <algorithm>
#include <utility>

#include "base/units.h"

namespace motley::grammar {
namespace {

constexpr int64_t kBytesOfWork = 16;
// What the containers take for a set, besides its items.
constexpr int64_t kSetBytes = 96;

}  // namespace

Automaton::Automaton(const Network& network, int horizon)
    : network_(network), horizon_(horizon) {
  std::array<bool, 257> begins_class = {true};
  for (const Node& node : network.nodes) {
    if (node.kind != Node::kByte) continue;
    begins_class[node.bytes.low] = begins_class[node.bytes.high + 1] = true;
  }
  for (int byte = 0; byte < 256; ++byte) {
    classes_ += begins_class[byte];
    class_of_[byte] = classes_ - 1;
  }
  for (int byte = 255, end = 256; byte >= 0; --byte) {
    class_ends_[byte] = end;
    if (begins_class[byte]) end = byte;
  }
  InternState({});
  std::ranges::fill(table_, kDead);
  BeginTask();
}

State Automaton::Start() {
  pending_ = {{network_.root, 0, kNever, kNobody}};
  return Close();
}

State Automaton::Import(const Automaton& other, State state) {
  Copies copies;
  return Copy(other, state, /*blur=*/false, copies);
}

State Automaton::Blurred(State state) {
  return Copy(*this, state, /*blur=*/true, blurred_);
}

// Copies a state, and those of its sets of callers that `copies` lacks.
State Automaton::Copy(const Automaton& from, State state, bool blur,
                      Copies& copies) {
  std::vector<int32_t> sets;
  const auto note_sets = [&](const Items& items) {
    for (const Item& item : items) {
      if (item.callers >= 0 && copies.try_emplace(item.callers).second) {
        sets.push_back(item.callers);
      }
    }
  };
  note_sets(*from.states_.items[state]);
  for (size_t noted = 0; noted < sets.size();) {
    note_sets(*from.callers_.items[sets[noted++]]);
  }
  const auto copy = [&](Items items) {
    for (Item& item : items) {
      if (item.callers >= 0) item.callers = copies[item.callers];
      if (blur) item.count = BlurredCount(item);
    }
    return items;
  };
  std::ranges::sort(sets);
  for (const int32_t set : sets) {
    const int32_t number = InternCallers(copy(*from.callers_.items[set]));
    copies[set] = number;
  }
  return InternState(copy(*from.states_.items[state]));
}

// A run that is counted takes at least a byte.
int32_t Automaton::BlurredCount(const Item& item) const {
  const Node& call = network_.nodes[item.node];
  const int64_t reach = int64_t{item.count} + horizon_;
  if (reach < call.least) return std::min(item.count, 1);
  if (item.count < call.least || reach >= call.most) return item.count;
  return call.least;
}

State Automaton::Next(State state, absl::string_view bytes) {
  for (const uint8_t byte : bytes) state = Next(state, byte);
  return state;
}

bool Automaton::IsComplete(State state) const {
  const Items& items = *states_.items[state];
  return !items.empty() && items.front().node == kRuleEnd;
}

std::vector<Node> Automaton::TokenNodes(State state) const {
  std::vector<Node> nodes;
  for (const Item& item : *states_.items[state]) {
    const Node& node = network_.nodes[item.node];
    if (node.kind == Node::kToken || node.kind == Node::kOtherToken) {
      nodes.push_back(node);
    }
  }
  return nodes;
}

State Automaton::TakeToken(State state, int32_t token, bool is_text,
                           State by_spelling) {
  pending_.clear();
  for (const Item& item : *states_.items[state]) {
    const Node& node = network_.nodes[item.node];
    if (node.other == token ? node.kind == Node::kToken
                            : node.kind == Node::kOtherToken && is_text) {
      pending_.push_back(item.At(node.next));
    }
  }
  return pending_.empty() ? by_spelling : Close(*states_.items[by_spelling]);
}

State Automaton::Explore(State state, uint8_t byte) {
  const Items& items = *states_.items[state];
  work_left_ -= std::ssize(items) / 16;
  if (overworked()) return kDead;
  pending_.clear();
  // The bytes around this one that move the same items.
  int first = 0;
  int last = 255;
  for (const Item& item : items) {
    const Node& node = network_.nodes[item.node];
    if (node.kind != Node::kByte) continue;
    const int low = node.bytes.low;
    const int high = node.bytes.high;
    if (high < byte) {
      first = std::max(first, high + 1);
    } else if (low > byte) {
      last = std::min(last, low - 1);
    } else {
      first = std::max(first, low);
      last = std::min(last, high);
      pending_.push_back(item.At(node.next));
    }
  }
  const State next = pending_.empty() ? kDead : Close();
  if (overworked()) return kDead;
  State* row = &table_[state * classes_];
  std::fill(row + class_of_[first], row + class_of_[last] + 1, next);
  return next;
}

// The state of `others`, and of all that the pending items reach without input.
State Automaton::Close(const Items& others) {
  Items ready = others;
  Items callers;
  seen_.clear();
  while (!pending_.empty()) {
    if (--work_left_ < 0) return kDead;
    const Item item = pending_.back();
    pending_.pop_back();
    if (item.node == kNever || !seen_.insert(item).second) continue;
    const Node& node = network_.nodes[item.node];
    if (node.kind == Node::kFork) {
      pending_.push_back(item.At(node.next));
      if (node.other != kNever) pending_.push_back(item.At(node.other));
    } else if (node.kind == Node::kCall) {
      Enter(item, callers);
    } else if (node.kind == Node::kReturn && item.callers != kNobody) {
      Return(item);
    } else {
      ready.push_back(item);
    }
  }
  if (!callers.empty()) {
    const int32_t set = InternCallers(std::move(callers));
    for (Item& item : ready) {
      if (item.callers == kHere) item.callers = set;
    }
  }
  return InternState(std::move(ready));
}

void Automaton::Enter(const Item& item, Items& callers) {
  const Node& call = network_.nodes[item.node];
  if (item.count >= call.least) pending_.push_back(item.At(call.next));
  if (item.count == call.most) return;
  if (call.is_last) {
    // As a jump, right recursion comes back to the same state.
    pending_.push_back(item.At(call.other));
    return;
  }
  Item& caller = callers.emplace_back(item);
  if (call.most != kUnbounded || caller.count < call.least) ++caller.count;
  pending_.push_back({call.other, 0, call.other, kHere});
}

void Automaton::Return(const Item& item) {
  // A rule that matched nothing need not be run, so its callers have gone on.
  if (item.callers == kHere) return;
  const auto rule_of = [&](const Item& c) {
    return network_.nodes[c.node].other;
  };
  for (Item caller : std::ranges::equal_range(*callers_.items[item.callers],
                                              item.rule, {}, rule_of)) {
    if (caller.callers == kHere) caller.callers = item.callers;
    pending_.push_back(caller);
  }
}

int32_t Automaton::Intern(Items items, Sets& sets) {
  items.erase(std::ranges::unique(items).begin(), items.end());
  const auto [entry, is_new] =
      sets.numbers.try_emplace(items, sets.items.size());
  if (is_new) {
    sets.items.push_back(&entry->first);
    bytes_ += kSetBytes + SizeInBytes(items);
    work_left_ -= kSetBytes / kBytesOfWork;
  }
  return entry->second;
}

State Automaton::InternState(Items items) {
  std::ranges::sort(items);
  const State state = Intern(std::move(items), states_);
  if (state * classes_ == std::ssize(table_)) {
    table_.resize(table_.size() + classes_, kUnknown);
    const int64_t row_bytes = classes_ * int64_t{sizeof(State)};
    bytes_ += row_bytes;
    work_left_ -= row_bytes / kBytesOfWork;
  }
  return state;
}

int32_t Automaton::InternCallers(Items callers) {
  std::ranges::sort(callers, {}, [&](const Item& c) {
    return std::pair(network_.nodes[c.node].other, c);
  });
  return Intern(std::move(callers), callers_);
}

}  // namespace motley::grammar
