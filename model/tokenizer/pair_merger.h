#ifndef MOTLEY_MODEL_TOKENIZER_PAIR_MERGER_H_
#define MOTLEY_MODEL_TOKENIZER_PAIR_MERGER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <tuple>
#include <vector>

namespace motley {

// The bytes [begin, end) of a text, and their token if they have one.
struct Symbol {
  int32_t token;
  uint32_t begin;
  uint32_t end;
};

struct Merge {
  uint32_t rank;  // The lowest merges first.
  int32_t token;
};

// The loop that both kinds of tokenizer share: join the neighbours of lowest
// rank, the leftmost on a tie, until none can be joined. Takes O(n log n). One
// object can serve many words, and then allocates only for the longest.
class PairMerger {
 public:
  // Offsets are 32 bits wide to keep the heap small.
  static constexpr size_t kMaxTextBytes = size_t{1} << 30;

  // `find_merge(left, right)` returns the std::optional<Merge> of two Symbols.
  template <typename FindMerge>
  void MergeAll(std::vector<Symbol>& symbols, const FindMerge& find_merge) {
    const auto count = static_cast<uint32_t>(symbols.size());
    if (count < 2) return;
    const auto offer = [&](uint32_t left) {
      if (left == kNone || links_[left].next == kNone) return;
      const Symbol& right = symbols[links_[left].next];
      if (const std::optional<Merge> merge = find_merge(symbols[left], right)) {
        heap_.push_back({*merge, left, right.end});
        std::ranges::push_heap(heap_, std::greater<>());
      }
    };
    links_.resize(count);
    for (uint32_t i = 0; i < count; ++i) {
      links_[i] = {i > 0 ? i - 1 : kNone, i + 1 < count ? i + 1 : kNone};
    }
    for (uint32_t i = 0; i < count; ++i) offer(i);

    while (!heap_.empty()) {
      std::ranges::pop_heap(heap_, std::greater<>());
      const auto [merge, left, end] = heap_.back();
      heap_.pop_back();
      const uint32_t right = links_[left].next;
      // Stale if either side has been joined to something else since.
      if (right == kNone || symbols[right].end != end) continue;
      symbols[left] = {merge.token, symbols[left].begin, end};
      const uint32_t after = links_[right].next;
      links_[right].next = kNone;
      links_[left].next = after;
      if (after != kNone) links_[after].previous = left;
      offer(links_[left].previous);
      offer(left);
    }

    size_t kept = 0;
    for (uint32_t i = 0; i != kNone; i = links_[i].next) {
      symbols[kept++] = symbols[i];
    }
    symbols.resize(kept);
  }

 private:
  static constexpr uint32_t kNone = std::numeric_limits<uint32_t>::max();

  struct Links {
    uint32_t previous;
    uint32_t next;
  };

  struct Candidate {
    bool operator>(const Candidate& other) const {
      return std::tie(merge.rank, left) >
             std::tie(other.merge.rank, other.left);
    }

    Merge merge;
    uint32_t left;  // The index of the left symbol.
    uint32_t end;   // Where the right one ended when this was offered.
  };

  std::vector<Links> links_;
  std::vector<Candidate> heap_;
};

}  // namespace motley

#endif  // MOTLEY_MODEL_TOKENIZER_PAIR_MERGER_H_
