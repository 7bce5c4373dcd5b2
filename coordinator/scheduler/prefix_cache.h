#ifndef MOTLEY_COORDINATOR_SCHEDULER_PREFIX_CACHE_H_
#define MOTLEY_COORDINATOR_SCHEDULER_PREFIX_CACHE_H_

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "coordinator/scheduler/checkpoints.h"
#include "coordinator/scheduler/scheduler_limits.h"
#include "kernels/operands.h"
#include "transport/step.h"

namespace motley {

// The books of the cache: a tree with a node for each full page of tokens, and
// where its keys and values are. That is the workers' pool, host memory, or
// both. A node that nobody holds leaves the pool when its room is needed, and
// is forgotten when host memory is full too, the stalest first.
//
// Pages of running sequences are copied to host memory as they fill, so that
// they outlast the workers. Such backups take at most half of it.
//
// The books run ahead of the workers. That is safe because stages apply steps
// in order: what one step writes is there for all later ones, and a page that
// is given away is overwritten only after the steps that read it.
class PrefixCache {
  struct Node;

 public:
  // What a sequence need not compute again.
  struct Match {
    Node* last = nullptr;
    int tokens = 0;
    int held_pages = 0;  // Those that running sequences hold already.
    // How far the tokens are known, which may be beyond the last checkpoint.
    int known_tokens = 0;
  };

  // What a running sequence holds.
  struct Lease {
    std::vector<int32_t> pages;
    int announced_pages = 0;  // That the workers' page table agrees on.
    int published_pages = 0;  // That are in the tree, where `last` ends them.
    Node* last = nullptr;
    int32_t checkpoint = kNoCheckpoint;  // That it has yet to restore.
  };

  explicit PrefixCache(const SchedulerLimits& limits);

  // Pages of the pool that nobody holds.
  int available() const {
    return static_cast<int>(blank_pages_.size() + idle_.size());
  }
  int64_t host_bytes() const;

  // Finds the longest start of `tokens` that can be resumed. Changes nothing.
  Match Find(absl::Span<const int32_t> tokens) const;
  // Holds a match that has just been found, and blank pages up to `pages` in
  // all. As many must be available, less the match's held ones.
  Lease Hold(const Match& match, int pages);
  // Adds a blank page. One must be available.
  void Grow(Lease& lease);
  void Release(Lease& lease);

  // --- For each step, in this order. ---

  // Adds what the sequence's part must bring up to date.
  void Announce(Lease& lease, StepSequence& part);
  // Returns the step's copies. Whatever is decided from now on is for the next.
  std::vector<PageCopy> Seal();
  // The step leaves `tokens` in the lease's pages. If the same were there
  // before, the lease changes over to those.
  void Publish(Lease& lease, absl::Span<const int32_t> tokens);
  // Where the step is to save the state after those pages, if anywhere.
  int32_t ClaimCheckpoint(const Lease& lease, Occasion occasion);

  // --- After faults. ---

  // Nothing that is cached so far will be found again.
  void Distrust() { root_ = NewId(); }
  // The pool is lost, and so is what the last `unsure_steps` wrote to host
  // memory. No lease may be left.
  void Salvage(int unsure_steps);

 private:
  static constexpr int32_t kNowhere = -1;

  using Key = std::pair<PrefixId, std::array<int32_t, kPageTokens>>;
  // Nodes that nobody holds, by their last use.
  using Queue = std::map<int64_t, Node*>;

  // Whoever holds one holds its parent, and lets go of that later. So the
  // stalest node of the pool, or of those outside it, has no child there.
  struct Node {
    Key key;
    Node* parent = nullptr;
    PrefixId id = PrefixId::kNone;
    int32_t page = kNowhere;
    int32_t host_page = kNowhere;
    int64_t copied_in = 0;  // The step that fills the host page.
    int holders = 0;
    int64_t last_use = 0;
  };

  PrefixId NewId() { return static_cast<PrefixId>(++ticks_); }
  Key KeyOf(const Node* parent, absl::Span<const int32_t> tokens) const;

  void Acquire(Node& node);
  void Enqueue(Node& node);
  void Dequeue(const Node& node);
  int32_t TakePage();
  bool CopyToHost(Node& node);
  void BackUp(Node& node);
  void FreeHostPage(Node& node);
  void Forget(Node& node);

  SchedulerLimits limits_;
  absl::flat_hash_map<Key, std::unique_ptr<Node>> nodes_;
  CheckpointShelf shelf_;
  std::vector<int32_t> blank_pages_;
  std::vector<int32_t> blank_host_pages_;
  Queue idle_;       // In the pool.
  Queue doubled_;    // Those of them that are in host memory too.
  Queue spilled_;    // Only in host memory.
  int backups_ = 0;  // Held nodes that are in host memory.

  std::vector<PageCopy> copies_;
  int64_t step_ = 0;   // That they will go with.
  int64_t ticks_ = 0;  // Gives both names and times.
  PrefixId root_ = NewId();
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_SCHEDULER_PREFIX_CACHE_H_
