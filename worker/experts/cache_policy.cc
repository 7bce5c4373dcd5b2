#include "worker/experts/cache_policy.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/operands.h"

namespace motley {
namespace {

constexpr float kHalfLifeTokens = 32;
// Keeps fading scores clear of denormals, which are slow.
constexpr float kLeastScore = 1e-6F;

}  // namespace

CachePolicy::CachePolicy(int experts, int places)
    : scores_(experts),
      places_(experts, kElsewhere),
      coming_(experts),
      empty_places_(places) {}

int64_t CachePolicy::Note(absl::Span<const int32_t> uses, int rows) {
  // However long a prompt's chunk is, it does not wipe out all that came
  // before.
  const float tokens = std::min(static_cast<float>(rows), kHalfLifeTokens);
  const float fade = std::exp2(-tokens / kHalfLifeTokens);
  const float weight = tokens / static_cast<float>(rows);
  int64_t hits = 0;
  for (size_t e = 0; e < uses.size(); ++e) {
    scores_[e] = std::max(
        scores_[e] * fade + static_cast<float>(uses[e]) * weight, kLeastScore);
    hits += places_[e] == kElsewhere ? 0 : uses[e];
  }
  return hits;
}

std::optional<CachePolicy::Swap> CachePolicy::StartSwap() {
  int best = -1;
  int worst = -1;
  for (int e = 0; e < std::ssize(scores_); ++e) {
    if (places_[e] != kElsewhere) {
      if (worst < 0 || scores_[e] < scores_[worst]) worst = e;
    } else if (!coming_[e] && (best < 0 || scores_[e] > scores_[best])) {
      best = e;
    }
  }
  if (best < 0) return std::nullopt;
  int place = 0;
  if (empty_places_ > 0) {
    place = --empty_places_;
  } else if (worst >= 0 && scores_[best] > scores_[worst] + 1) {
    place = std::exchange(places_[worst], kElsewhere);
  } else {
    return std::nullopt;
  }
  coming_[best] = true;
  return swaps_.emplace_back(Swap{best, place});
}

void CachePolicy::FinishSwaps() {
  for (const auto [expert, place] : swaps_) {
    places_[expert] = place;
    coming_[expert] = false;
  }
  swaps_.clear();
}

}  // namespace motley
