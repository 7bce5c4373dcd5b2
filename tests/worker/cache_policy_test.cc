#include "worker/experts/cache_policy.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "gtest/gtest.h"
#include "kernels/operands.h"

namespace motley {
namespace {

constexpr int kExperts = 128;
constexpr int kPerToken = 4;

// Tokens whose experts follow Zipf's law, in an order that is the topic's.
class Text {
 public:
  explicit Text(int seed) : random_(seed), order_(kExperts) {
    std::iota(order_.begin(), order_.end(), 0);
    ChangeTopic();
  }

  void ChangeTopic() { std::ranges::shuffle(order_, random_); }

  std::vector<int32_t> Next() {
    std::vector<int32_t> uses(kExperts);
    for (int i = 0; i < kPerToken; ++i) ++uses[order_[rank_(random_)]];
    return uses;
  }

  // What a cache of the topic's best experts would hit.
  double BestRate(int places) const {
    const std::vector<double> odds = rank_.probabilities();
    return std::reduce(odds.begin(), odds.begin() + places);
  }

 private:
  std::mt19937 random_;
  std::vector<int> order_;
  std::discrete_distribution<int> rank_{kExperts, 0.5, kExperts + 0.5,
                                        [](double rank) { return 1 / rank; }};
};

struct Outcome {
  double hit_rate = 0;
  int swaps = 0;
};

// One upload can be under way, and takes a token's time.
Outcome Read(Text& text, int tokens, CachePolicy& policy) {
  Outcome outcome;
  for (int t = 0; t < tokens; ++t) {
    policy.FinishSwaps();
    outcome.swaps += policy.StartSwap() ? 1 : 0;
    outcome.hit_rate +=
        static_cast<double>(policy.Note(text.Next(), 1)) / (tokens * kPerToken);
  }
  return outcome;
}

TEST(CachePolicyTest, FollowsAChangeOfTopicWithFewUploads) {
  for (int seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE(seed);
    Text text(seed);
    CachePolicy policy(kExperts, 16);
    for (int topic = 0; topic < 3; ++topic) {
      Read(text, 100, policy);
      const Outcome settled = Read(text, 500, policy);
      EXPECT_GT(settled.hit_rate, 0.85 * text.BestRate(16));
      EXPECT_LT(settled.swaps, 500 / 5);
      text.ChangeTopic();
    }
  }
}

TEST(CachePolicyTest, NoPlaceIsUsedTwiceOrWhileItIsBeingFilled) {
  for (int seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const int places = 1 + static_cast<int>(random() % kExperts);
    Text text(seed);
    CachePolicy policy(kExperts, places);
    std::vector<int> holds(places, -1);  // What each place really has.
    std::vector<CachePolicy::Swap> under_way;
    for (int event = 0; event < 1000; ++event) {
      if (random() % 50 == 0) text.ChangeTopic();
      policy.Note(text.Next(), 1 + static_cast<int>(random() % 3));
      if (random() % 8 == 0) {
        for (const auto [expert, place] : under_way) holds[place] = expert;
        under_way.clear();
        policy.FinishSwaps();
      } else if (const auto swap = policy.StartSwap()) {
        for (const CachePolicy::Swap& other : under_way) {
          ASSERT_NE(other.place, swap->place);
          ASSERT_NE(other.expert, swap->expert);
        }
        holds.at(swap->place) = -1;
        under_way.push_back(*swap);
      }
      for (int e = 0; const int32_t place : policy.places()) {
        ASSERT_EQ(place == kElsewhere ? -1 : holds.at(place),
                  std::ranges::count(holds, e) > 0 ? e : -1);
        ++e;
      }
    }
  }
}

}  // namespace
}  // namespace motley
