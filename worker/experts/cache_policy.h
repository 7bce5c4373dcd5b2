#ifndef MOTLEY_WORKER_EXPERTS_CACHE_POLICY_H_
#define MOTLEY_WORKER_EXPERTS_CACHE_POLICY_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/types/span.h"

namespace motley {

// Decides which of one layer's experts a card holds.
//
// An expert's score is its uses, which fade with each token, so the cache
// follows the text. Bringing one in reads as much of the host's memory as
// computing it there, so it must lead the one that it ousts by more than a use.
class CachePolicy {
 public:
  struct Swap {
    int expert = 0;
    int place = 0;
  };

  CachePolicy(int experts, int places);

  // For each expert where it is, or kElsewhere.
  absl::Span<const int32_t> places() const { return places_; }

  // Takes each expert's uses in a step of `rows` rows, and returns the hits.
  int64_t Note(absl::Span<const int32_t> uses, int rows);

  // Empties a place for the expert that most deserves one, if any does. Both
  // stay out of use until FinishSwaps().
  std::optional<Swap> StartSwap();
  void FinishSwaps();

 private:
  std::vector<float> scores_;
  std::vector<int32_t> places_;
  std::vector<bool> coming_;
  std::vector<Swap> swaps_;
  int empty_places_;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_EXPERTS_CACHE_POLICY_H_
