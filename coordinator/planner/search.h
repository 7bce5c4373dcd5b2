// The fastest plan among those that the lineups allow.

#ifndef MOTLEY_COORDINATOR_PLANNER_SEARCH_H_
#define MOTLEY_COORDINATOR_PLANNER_SEARCH_H_

#include <limits>
#include <optional>
#include <vector>

#include "coordinator/planner/lineups.h"
#include "coordinator/planner/tariff.h"

namespace motley {

inline constexpr int kShortestStepRows = 128;  // Unless -ub asks for less.

// The lower the better.
struct Score {
  auto operator<=>(const Score&) const = default;

  int breaches = 0;  // Of the teams' wishes, weighted.
  double seconds = 0;
};

inline constexpr Score kNoBound = {std::numeric_limits<int>::max(), 0};

struct Question {
  Setting setting;  // The search sets its `lends` and its step.
  const Lineups* lineups = nullptr;
  // The card that --stream-on names, or else those that may stream.
  std::vector<const Device*> streamers;
  // Bounds, both included, of the number of layers whose experts are hosted.
  int least_hosted = 0;
  int most_hosted = 0;
  // Whether hosts are only for lack of room, since flags list the workers.
  bool shuns_hosts = false;
};

struct Solution {
  struct Stage {
    const Team* team = nullptr;
    Range layers;
    int hosted = 0;
    const Device* streamer = nullptr;  // These are the Tariff's arguments.
    int guest_seats = 0;
  };

  int hosted_layers() const;  // As ExpertHosts::layers counts them.

  Score score;
  Setting setting;
  std::vector<Stage> stages;
};

// Empty if nothing that fits scores below `bound`.
std::optional<Solution> Search(const Question& question,
                               Score bound = kNoBound);

// Whether the stages wait for one another, since they share cores.
bool TakeTurns(absl::Span<const Team* const> teams);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_SEARCH_H_
