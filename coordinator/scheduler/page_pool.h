#ifndef MOTLEY_COORDINATOR_SCHEDULER_PAGE_POOL_H_
#define MOTLEY_COORDINATOR_SCHEDULER_PAGE_POOL_H_

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "kernels/operands.h"
#include "transport/step.h"

namespace motley {

// Names some whole pages of tokens, from a sequence's start. Names are never
// used again, so whatever refers to a forgotten prefix is simply never found.
enum class PrefixId : int64_t { kEmpty = 0 };

// The books of the cache: who holds each page, and which prefix it and each
// checkpoint belong to. A page that nobody holds keeps its content, and can be
// found by its tokens, until its room is needed.
//
// The books run ahead of the workers. That is safe because stages apply steps
// in order: what one step writes is there for all later ones, and a page that
// is given away is overwritten only after the steps that read it.
class PagePool {
 public:
  // What a sequence need not compute again.
  struct Match {
    std::vector<int32_t> pages;
    PrefixId prefix = PrefixId::kEmpty;
    int32_t checkpoint = kNoCheckpoint;
    // How far the tokens are known, which may be beyond the last checkpoint.
    int known_tokens = 0;
  };

  // With any `checkpoints`, the model is recurrent: pages are then of use only
  // up to a point where its state was saved.
  PagePool(int pages, int checkpoints);

  // Pages that nobody holds.
  int available() const {
    return static_cast<int>(blank_.size() + idle_.size());
  }

  // Finds the longest known start of `tokens`. Changes nothing.
  Match Find(absl::Span<const int32_t> tokens) const;
  // How many of the match's pages nobody holds yet.
  int CountIdle(const Match& match) const;
  // Holds the pages of a match that has just been found.
  void Hold(const Match& match);

  // Holds a page for writing. One must be available.
  int32_t Take();
  // Lets go of one sequence's pages.
  void Release(absl::Span<const int32_t> pages);

  // Records that the held `page` has been filled with `tokens`, which follow
  // `prefix`, and returns the longer prefix.
  PrefixId Publish(PrefixId prefix, absl::Span<const int32_t> tokens,
                   int32_t page);
  // Returns the checkpoint in which to save the state after `prefix`.
  int32_t ClaimCheckpoint(PrefixId prefix);

 private:
  using Key = std::pair<PrefixId, std::array<int32_t, kPageTokens>>;

  struct Page {
    int holders = 0;
    std::optional<Key> key;  // Set while the index leads to this page.
    PrefixId prefix = PrefixId::kEmpty;  // The one that it ends.
    std::list<int32_t>::iterator place_in_idle;
  };

  struct Checkpoint {
    PrefixId prefix = PrefixId::kEmpty;
    int64_t last_use = 0;
  };

  static Key KeyOf(PrefixId prefix, absl::Span<const int32_t> tokens);
  int32_t CheckpointOf(PrefixId prefix) const;
  void Forget(int32_t page);

  std::vector<Page> pages_;
  absl::flat_hash_map<Key, int32_t> index_;
  std::vector<int32_t> blank_;  // Not held and not in the index.
  std::list<int32_t> idle_;     // Not held but in it; the stalest first.
  std::vector<Checkpoint> checkpoints_;
  int64_t ticks_ = 0;  // Gives both names and times.
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_PAGE_POOL_H_
