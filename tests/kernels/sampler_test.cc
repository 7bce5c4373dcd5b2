#include "kernels/reference/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "tests/support/random_floats.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

using ::testing::HasSubstr;

// Everything off, so that a case shows one setting.
SamplerSettings Plain(auto change) {
  SamplerSettings s = {.top_k = 0, .top_p = 1, .min_p = 0, .temperature = 1};
  change(s);
  return s;
}

std::vector<float> Logits() {
  return {std::log(0.1F), std::log(0.4F), std::log(0.2F), std::log(0.3F)};
}

TEST(SamplerTest, DrawsWithTheRightOdds) {
  const struct {
    const char* name;
    SamplerSettings settings;
    std::vector<double> odds;
  } cases[] = {
      {"plain", Plain([](auto&) {}), {1, 4, 2, 3}},
      {"greedy", Plain([](auto& s) { s.temperature = 0; }), {0, 1, 0, 0}},
      {"cold", Plain([](auto& s) { s.temperature = 0.5; }), {1, 16, 4, 9}},
      {"top-k", Plain([](auto& s) { s.top_k = 2; }), {0, 4, 0, 3}},
      {"top-k above all", Plain([](auto& s) { s.top_k = 99; }), {1, 4, 2, 3}},
      {"top-p", Plain([](auto& s) { s.top_p = 0.75; }), {0, 4, 2, 3}},
      {"top-p of nothing", Plain([](auto& s) { s.top_p = 0; }), {0, 1, 0, 0}},
      {"top-p within top-k",
       Plain([](auto& s) { s.top_k = 3, s.top_p = 0.75; }),
       {0, 4, 0, 3}},
      {"min-p", Plain([](auto& s) { s.min_p = 0.6F; }), {0, 4, 0, 3}},
      {"min-p of all", Plain([](auto& s) { s.min_p = 1; }), {0, 1, 0, 0}},
      {"temperature after the filters",
       Plain([](auto& s) { s.min_p = 0.6F, s.temperature = 1e6; }),
       {0, 1, 0, 1}},
      {"biases",
       Plain([](auto& s) {
         s.logit_biases = {{0, std::log(5.0F)}, {1, -INFINITY}, {1, INFINITY}};
       }),
       {5, 0, 2, 3}},
  };
  constexpr int kDraws = 4000;
  Sampler sampler;
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    std::vector<int> counts(4);
    for (int position = 0; position < kDraws; ++position) {
      ++counts[sampler.Sample(Logits(), c.settings, {}, position)->token];
    }
    for (int token = 0; token < 4; ++token) {
      const double p =
          c.odds[token] / std::reduce(c.odds.begin(), c.odds.end());
      EXPECT_NEAR(counts[token], p * kDraws,
                  4 * std::sqrt(kDraws * p * (1 - p)));
    }
  }
}

TEST(SamplerTest, PenaltiesMoveTheChoice) {
  const struct {
    std::vector<float> logits;
    float repeat, frequency, presence;
    int want;
  } cases[] = {
      {{4, 3}, 1.3F, 0, 0, 0},   {{4, 3}, 1.4F, 0, 0, 1},
      {{-3, -4}, 1.3F, 0, 0, 0}, {{-3, -4}, 1.4F, 0, 0, 1},
      {{4, 3}, 1, 0.3F, 0, 0},   {{4, 3}, 1, 0.4F, 0, 1},
      {{4, 3}, 1, 0, 0.9F, 0},   {{4, 3}, 1, 0, 1.1F, 1},
  };
  for (const auto& c : cases) {
    const SamplerSettings settings = {.repeat_penalty = c.repeat,
                                      .frequency_penalty = c.frequency,
                                      .presence_penalty = c.presence,
                                      .temperature = 0};
    EXPECT_EQ(Sampler().Sample(c.logits, settings, {0, 0, 0}, 3)->token, c.want)
        << "case " << &c - cases;
  }
}

TEST(SamplerTest, ADrawDependsOnSeedAndPositionAlone) {
  const std::vector<float> logits(1000, 0);
  const auto draws = [&](uint64_t seed, std::vector<int> positions) {
    Sampler sampler;
    const SamplerSettings settings = Plain([&](auto& s) { s.seed = seed; });
    for (int& at : positions)
      at = sampler.Sample(logits, settings, {}, at)->token;
    return positions;
  };
  const std::vector<int> first = draws(5, {10, 11, 12});
  EXPECT_EQ(draws(5, {12, 10}), (std::vector{first[2], first[0]}));
  EXPECT_NE(draws(6, {10, 11, 12}), first);
  EXPECT_NE(draws(6, {9, 10, 11}), first);
}

TEST(SamplerTest, ReportsTheModelsOwnLogprobs) {
  const SamplerSettings settings = {
      .logit_biases = {{0, 100}}, .logprobs = true, .top_logprobs = 2};
  ASSERT_OK_AND_ASSIGN(const SampledToken sampled,
                       Sampler().Sample(Logits(), settings, {}, 0));
  EXPECT_EQ(sampled.token, 0);
  EXPECT_FLOAT_EQ(sampled.logprob, std::log(0.1F));
  ASSERT_EQ(sampled.top.size(), 2);
  EXPECT_EQ(sampled.top[1].token, 3);
  EXPECT_FLOAT_EQ(sampled.top[1].logprob, std::log(0.3F));
}

TEST(SamplerTest, AMaskActsAsBansBeforeAllSettings) {
  const std::vector<float> logits = RandomFloats(100, 1, 3);
  const std::vector<uint32_t> mask = {0x00F000F1, 0, 0xFFFFFFFF, 0xFFFFFFF2};
  const SamplerSettings settings = {.logit_biases = {{1, INFINITY}},
                                    .top_k = 9,
                                    .logprobs = true,
                                    .top_logprobs = 3};
  SamplerSettings bans = settings;
  for (int t = 0; t < 100; ++t) {
    if ((mask[t / 32] >> t % 32 & 1) == 0) {
      bans.logit_biases.push_back({t, -INFINITY});
    }
  }
  for (int position = 0; position < 50; ++position) {
    EXPECT_EQ(Sampler().Sample(logits, settings, {}, position, mask),
              Sampler().Sample(logits, bans, {}, position));
  }
  EXPECT_EQ(Sampler().Sample(logits, bans, {}, 0, {2, 0, 0, 0}).status(),
            NothingAllowedError());
}

TEST(SamplerTest, TheTopListEqualsAStableSort) {
  for (const int count : {1, 7, 40, 600}) {
    std::vector<float> logits = RandomFloats(500, count, 20);
    for (float& logit : logits) logit = std::round(logit);
    std::vector<int> want(500);
    std::iota(want.begin(), want.end(), 0);
    std::ranges::stable_sort(want, {}, [&](int t) { return -logits[t]; });
    want.resize(std::min(count, 500));
    const auto sampled = Sampler().Sample(
        logits, {.logprobs = true, .top_logprobs = count}, {}, 0);
    std::vector<int> got;
    for (const TokenLogprob& top : sampled->top) got.push_back(top.token);
    EXPECT_EQ(got, want);
  }
}

TEST(SamplerTest, BadLogitsAndTotalBansAreErrors) {
  for (const float bad : {NAN, -NAN, INFINITY, -INFINITY}) {
    for (const int token : {0, 63, 64, 198}) {
      std::vector<float> logits(199, 3e38F);
      EXPECT_OK(Sampler().Sample(logits, {}, {}, 0));
      logits[token] = bad;
      EXPECT_THAT(MessageOf(Sampler().Sample(logits, {}, {}, 0)),
                  HasSubstr("NaN"));
    }
  }
  EXPECT_THAT(MessageOf(Sampler().Sample(
                  {1.0F}, {.logit_biases = {{0, -INFINITY}}}, {}, 0)),
              HasSubstr("ban every token"));
}

}  // namespace
}  // namespace motley
