#include <algorithm>
#include <random>
#include <vector>

#include "coordinator/scheduler/draft_policy.h"
#include "coordinator/scheduler/ngram.h"
#include "gtest/gtest.h"

namespace motley {
namespace {

TEST(NgramTest, GuessesWhatFollowedTheLongestRepeatLastTime) {
  const struct {
    const char* name;
    std::vector<int32_t> tokens, want;
  } cases[] = {
      {"a repeat", {1, 2, 3, 4, 5, 6, 7, 1, 2, 3}, {4, 5, 6}},
      {"too short a one", {9, 2, 3, 4, 5, 1, 2, 3}, {}},
      {"the latest", {1, 2, 3, 4, 1, 2, 3, 5, 6, 1, 2, 3}, {5, 6, 1}},
      {"the longest", {0, 1, 2, 3, 4, 1, 2, 3, 5, 0, 1, 2, 3}, {4, 1, 2}},
      {"a cycle", {1, 2, 1, 2, 1}, {2, 1, 2}},
      {"up to an image", {1, 2, 3, 4, -1, 5, 1, 2, 3}, {4}},
      {"one token", {1}, {}},
  };
  for (const auto& c : cases) {
    EXPECT_EQ(GuessFromRepeats(c.tokens, 3), c.want) << c.name;
  }
}

// A machine whose costs the policy has to find out, in steps of one row.
struct World {
  double chance;
  double row_cost;
  double round_cost;
  int most = 4;

  double Cost(int depth) const { return 1 + (row_cost + round_cost) * depth; }
  double BestSpeed() const {
    double best = 1;
    double tokens = 1;
    double all_right = 1;
    for (int depth = 1; depth <= most; ++depth) {
      tokens += all_right *= chance;
      best = std::max(best, tokens / Cost(depth));
    }
    return best;
  }
};

class Simulation {
 public:
  // Returns the speed, as a multiple of that without drafts.
  double Run(const World& world, int tokens) {
    std::uniform_real_distribution<double> uniform;
    double time = 0;
    int made = 0;
    while (made < tokens) {
      const int depth = policy_.Depth(odds_, 1, world.most);
      int accepted = 0;
      while (accepted < depth && uniform(random_) < world.chance) ++accepted;
      const absl::Duration step =
          absl::Milliseconds(20) * (0.9 + 0.2 * uniform(random_));
      policy_.Observe({1 + depth, depth, depth,
                       step * (1 + world.row_cost * depth),
                       step * world.round_cost * depth});
      odds_.Record(depth, accepted);
      time += world.Cost(depth);
      made += 1 + accepted;
    }
    return made / time;
  }

  void NewRequest() { odds_ = odds_.Handed(); }

 private:
  std::mt19937 random_;
  DraftPolicy policy_;
  DraftOdds odds_;
};

TEST(DraftPolicyTest, ComesNearTheBestFixedDepth) {
  for (const double chance : {0.0, 0.2, 0.5, 0.7, 0.9, 1.0}) {
    for (const double row_cost : {0.02, 0.2, 0.5, 1.0}) {
      for (const double round_cost : {0.0, 0.1, 0.4}) {
        const World world = {chance, row_cost, round_cost};
        EXPECT_GT(Simulation().Run(world, 4000), 0.88 * world.BestSpeed())
            << chance << " " << row_cost << " " << round_cost;
      }
    }
  }
}

TEST(DraftPolicyTest, UselessDraftsCostLittleEvenInShortAnswers) {
  Simulation simulation;
  const World useless = {0, 0.3, 0.4};
  simulation.Run(useless, 64);
  for (int request = 0; request < 5; ++request) {
    simulation.NewRequest();
    EXPECT_GT(simulation.Run(useless, 64), 0.975);
  }
}

TEST(DraftPolicyTest, ResumesWhenDraftsPayAgain) {
  for (const int most : {1, 4}) {
    Simulation simulation;
    simulation.Run({0, 0.2, 0.1, most}, 1000);
    const World good = {0.9, 0.2, 0.1, most};
    simulation.Run(good, 300);
    EXPECT_GT(simulation.Run(good, 1000), 0.9 * good.BestSpeed()) << most;
  }
}

}  // namespace
}  // namespace motley
