#include "coordinator/scheduler/checkpoints.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <utility>

#include "base/units.h"

namespace motley {
namespace {

// A chat's next turn repeats a prompt up to its last few tokens, which open the
// answer and may be written differently in the history. And two different
// messages still begin with the same few.
constexpr int kUnsteadyTokens = 8;

constexpr int kLeastMidwaySpacing = 1024;
// A prompt's checkpoints beyond the sure ones. Where the plan has long steps, a
// short one costs nearly as much, so there are fewer.
constexpr int kMostExtras = 16;
constexpr int kExtraRows = 8192;
// For a fork, an end, and an answer's last two.
constexpr int kSureCheckpoints = 4;

// The edges between `from` and `to` that leave no message's start more than
// `slack` tokens beyond one.
std::vector<int> EdgesFor(absl::Span<const int> message_starts, int from,
                          int to, int slack) {
  std::vector<int> edges;
  for (const int start : message_starts) {
    if (start >= to) break;
    if (start + kUnsteadyTokens <= from + slack) continue;
    from = edges.emplace_back(PageEdgeBefore(start));
  }
  return edges;
}

// A request that goes past a checkpoint shows that its conversation has moved
// on.
Occasion Passed(Occasion occasion) {
  if (occasion == Occasion::kEnd) return Occasion::kMessage;
  return occasion == Occasion::kAnswer ? Occasion::kMidway : occasion;
}

}  // namespace

CheckpointPlan::CheckpointPlan(const Start& start,
                               const SchedulerLimits& limits) {
  const int end = PageEdgeBefore(std::max(start.prompt - kUnsteadyTokens, 0));
  const int extras = std::min({limits.checkpoints / kSureCheckpoints,
                               kExtraRows / limits.step_rows, kMostExtras});
  if (end > start.resumed) points_[end] = Occasion::kEnd;
  AddMessages(start, end, extras);
  if (start.known - start.resumed >= kRedoneTokens && start.known < end) {
    AddFork(start.known, start.resumed);
  }
  if (extras > 0) {
    const int spacing =
        std::max((start.size - start.resumed) / extras, kLeastMidwaySpacing);
    AddMidways(start, RoundUp(RoundUp(spacing, limits.step_rows), kPageTokens));
  }
  if (limits.checkpoints >= kSureCheckpoints * limits.slots) {
    const int passed = (start.size - end - 1) / kRedoneTokens;
    first_in_answer_ = end + std::max(passed, 1) * kRedoneTokens;
  }
}

void CheckpointPlan::AddMessages(const Start& start, int end, int most) {
  std::vector<int> edges =
      EdgesFor(start.message_starts, 0, end, kRedoneTokens);
  if (edges.empty()) return;
  if (edges.front() > start.resumed) points_[edges.front()] = Occasion::kFork;
  const int from = std::max(edges.front(), start.resumed);
  int slack = kRedoneTokens;
  do {
    edges = EdgesFor(start.message_starts, from, end, slack);
    slack += slack / 2;
  } while (std::ssize(edges) > most);
  for (const int edge : edges) points_.emplace(edge, Occasion::kMessage);
}

// They are whole steps after another, where a chunk would end anyway.
void CheckpointPlan::AddMidways(const Start& start, int spacing) {
  for (int at = start.resumed; at < start.size;) {
    const int next = std::min(After(at), start.size);
    if (next - at > spacing + spacing / 4) {
      points_[at += spacing] = Occasion::kMidway;
    } else {
      at = next;
    }
  }
}

// One a page sooner serves as well.
void CheckpointPlan::AddFork(int edge, int sent) {
  const int sooner = edge - kPageTokens;
  const bool will_do =
      sooner > sent && points_.contains(sooner) && !points_.contains(edge);
  points_[will_do ? sooner : edge] = Occasion::kFork;
}

int CheckpointPlan::After(int tokens) const {
  const auto next = points_.upper_bound(tokens);
  const int point = next == points_.end() ? INT_MAX : next->first;
  if (!first_in_answer_) return point;
  const int beyond = std::max(tokens + 1 - *first_in_answer_, 0);
  return std::min(point, *first_in_answer_ + RoundUp(beyond, kRedoneTokens));
}

std::optional<Occasion> CheckpointPlan::At(int tokens) const {
  if (After(tokens - 1) != tokens) return std::nullopt;
  const auto point = points_.find(tokens);
  return point == points_.end() ? Occasion::kAnswer : point->second;
}

int32_t CheckpointShelf::Borrow(absl::Span<const PrefixId> path) {
  ++requests_;
  bool passed_a_fork = false;
  for (const PrefixId prefix : path) {
    const auto place = places_.find(prefix);
    if (place == places_.end()) continue;
    Entry& entry = entries_[place->second];
    if (prefix == path.back()) {
      entry.occasion = std::max(entry.occasion, Occasion::kEnd);
      entry.last_use = requests_;
      ++entry.borrowers;
      return place->second;
    }
    entry.occasion = Passed(entry.occasion);
    // The system prompt stays while any conversation under it goes on.
    if (entry.occasion == Occasion::kFork &&
        !std::exchange(passed_a_fork, true)) {
      entry.last_use = requests_;
    }
  }
  return kNoCheckpoint;
}

void CheckpointShelf::GiveBack(int32_t checkpoint) {
  if (checkpoint != kNoCheckpoint) --entries_[checkpoint].borrowers;
}

int32_t CheckpointShelf::Claim(PrefixId prefix, Occasion occasion,
                               int64_t step) {
  if (const auto place = places_.find(prefix); place != places_.end()) {
    Entry& entry = entries_[place->second];
    entry.occasion = std::max(entry.occasion, occasion);
    entry.last_use = requests_;
    return kNoCheckpoint;
  }
  // Of the empty places that is the first, so little memory is touched.
  const auto oldest = std::ranges::max_element(
      entries_, {}, [&](const Entry& entry) { return AgeOf(entry); });
  if (oldest->borrowers > 0) return kNoCheckpoint;
  places_.erase(oldest->prefix);
  *oldest = {prefix, occasion, requests_, step};
  return places_[prefix] = static_cast<int32_t>(oldest - entries_.begin());
}

void CheckpointShelf::Drop(PrefixId prefix, std::optional<Occasion> only) {
  const auto place = places_.find(prefix);
  if (place == places_.end()) return;
  Entry& entry = entries_[place->second];
  if (entry.borrowers > 0 || (only && entry.occasion != only)) return;
  entry = {};
  places_.erase(place);
}

void CheckpointShelf::DropSavedSince(int64_t step) {
  for (const Entry& entry : entries_) {
    if (entry.saved_in >= step) Drop(entry.prefix);
  }
}

double CheckpointShelf::AgeOf(const Entry& entry) const {
  constexpr double kLifetimes[] = {1, 4, 8, 16, 32};  // By occasion.
  if (entry.prefix == PrefixId::kNone) return HUGE_VAL;
  if (entry.borrowers > 0) return 0;
  return static_cast<double>(requests_ - entry.last_use + 1) /
         kLifetimes[static_cast<int>(entry.occasion)];
}

}  // namespace motley
