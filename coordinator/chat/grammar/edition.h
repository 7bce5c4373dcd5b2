#ifndef MOTLEY_COORDINATOR_CHAT_GRAMMAR_EDITION_H_
#define MOTLEY_COORDINATOR_CHAT_GRAMMAR_EDITION_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "base/units.h"
#include "coordinator/chat/grammar/automaton.h"
#include "coordinator/chat/grammar/network.h"
#include "coordinator/chat/grammar/token_index.h"
#include "coordinator/scheduler/token_constraint.h"
#include "model/tokenizer/tokenizer.h"

namespace motley::grammar {

// In place of a state: reaching it took more work or memory than is granted.
inline constexpr State kTooCostly = -1;

// A grammar for one model. It never changes.
struct Grammar {
  Network network;
  const Tokenizer* tokenizer = nullptr;
  std::shared_ptr<const TokenIndex> index;
  std::vector<int32_t> spelled_tokens;  // See GrammarCompiler::Compile().
};

// The states and masks that have been worked out for a grammar. It only grows;
// when it is full, its users move to new ones. Any thread may call.
class Edition {
 public:
  static constexpr int64_t kFullBytes = 16 * kMiB;

  explicit Edition(std::shared_ptr<const Grammar> grammar);

  const std::shared_ptr<const Grammar>& grammar() const { return grammar_; }
  int64_t bytes() const;
  bool IsFull() const { return bytes() >= kFullBytes; }

  // Any of these may give kTooCostly, and none takes it.
  State Start();
  State AfterText(State state, absl::string_view bytes);
  // Nothing if the token is not allowed. An end token leads to kDead.
  std::optional<State> AfterToken(State state, int32_t token);
  // A new edition, which holds only `state`, and its number there.
  std::pair<std::shared_ptr<Edition>, State> Successor(State state) const;

  // Null if that is too costly.
  std::shared_ptr<const TokenMask> MaskAt(State state);

 private:
  State Checked(State state) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return automaton_.overworked() ? kTooCostly : state;
  }
  TokenMask ComputeMask(State state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<const Grammar> grammar_;

  mutable absl::Mutex mutex_;
  Automaton automaton_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<State, std::shared_ptr<const TokenMask>> masks_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace motley::grammar

#endif  // MOTLEY_COORDINATOR_CHAT_GRAMMAR_EDITION_H_
