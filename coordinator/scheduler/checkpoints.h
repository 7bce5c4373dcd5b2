// A recurrent state cannot be rewound, so a known prefix is of use only up to a
// checkpoint of it. This says where to save them, and which to keep.

#ifndef MOTLEY_COORDINATOR_SCHEDULER_CHECKPOINTS_H_
#define MOTLEY_COORDINATOR_SCHEDULER_CHECKPOINTS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "coordinator/scheduler/scheduler_limits.h"
#include "kernels/operands.h"
#include "transport/step.h"

namespace motley {

// The most known tokens that are computed again where prompts usually part.
inline constexpr int kRedoneTokens = 2 * kPageTokens;

constexpr int PageEdgeBefore(int tokens) {
  return tokens / kPageTokens * kPageTokens;
}

// Names some whole pages of tokens, from a sequence's start. Names are never
// used again, so whatever refers to a forgotten prefix is simply never found.
enum class PrefixId : int64_t { kNone = 0 };

// Why a checkpoint is saved. The later, the likelier it is to be wanted.
enum class Occasion : uint8_t {
  kMidway,   // Far from any other.
  kMessage,  // A message begins.
  kAnswer,   // The answer has come this far.
  kEnd,      // The prompt ends.
  kFork,     // The system prompt ends, or prompts were seen to part.
};

// The page edges at which one running sequence saves its state. Each ends a
// chunk, and so costs a step.
class CheckpointPlan {
 public:
  // All in tokens from the sequence's start.
  struct Start {
    int resumed = 0;  // From the cache.
    int known = 0;    // To the cache, with or without a state.
    int prompt = 0;
    int size = 0;  // More than `prompt` if its answer was interrupted.
    absl::Span<const int> message_starts;
  };

  CheckpointPlan() = default;  // Saves nothing.
  CheckpointPlan(const Start& start, const SchedulerLimits& limits);

  // Another prompt parts from this one in the page that begins at `edge`.
  void AddFork(int edge, int sent);

  // The first edge beyond `tokens`, or INT_MAX.
  int After(int tokens) const;
  std::optional<Occasion> At(int tokens) const;

 private:
  void AddMessages(const Start& start, int end, int most);
  void AddMidways(const Start& start, int spacing);

  std::map<int, Occasion> points_;
  // From here on there is one every kRedoneTokens.
  std::optional<int> first_in_answer_;
};

// The books of the checkpoints in host memory. One's age is counted in requests
// since its last use, and passes the more slowly the better its occasion was.
// The oldest makes room.
class CheckpointShelf {
 public:
  explicit CheckpointShelf(int checkpoints) : entries_(checkpoints) {}

  bool has_places() const { return !entries_.empty(); }
  int used() const { return static_cast<int>(places_.size()); }
  bool Has(PrefixId prefix) const { return places_.contains(prefix); }

  // A request starts after `path`: its prefixes, from the shortest. Returns the
  // last one's checkpoint, if any, and keeps it until GiveBack().
  int32_t Borrow(absl::Span<const PrefixId> path);
  void GiveBack(int32_t checkpoint);

  // Where `step` is to save the state after `prefix`. Nowhere if it is there
  // already, or if all are borrowed.
  int32_t Claim(PrefixId prefix, Occasion occasion, int64_t step);

  // Drops the prefix's checkpoint, if it has one of the `only` occasion or any.
  void Drop(PrefixId prefix, std::optional<Occasion> only = std::nullopt);
  void DropSavedSince(int64_t step);

 private:
  struct Entry {
    PrefixId prefix = PrefixId::kNone;
    Occasion occasion = Occasion::kMidway;
    int64_t last_use = 0;
    int64_t saved_in = 0;
    int borrowers = 0;
  };

  double AgeOf(const Entry& entry) const;

  std::vector<Entry> entries_;
  absl::flat_hash_map<PrefixId, int32_t> places_;
  int64_t requests_ = 0;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_CHECKPOINTS_H_
