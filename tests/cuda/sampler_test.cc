#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "kernels/card_memory.h"
#include "kernels/reference/sampler.h"
#include "kernels/reference/sampling_rules.h"
#include "tests/cuda/card_test.h"

namespace motley {
namespace {

constexpr float kLargest = std::numeric_limits<float>::max();

struct Row {
  Values logits;
  SamplerSettings settings;
  std::vector<int32_t> recent_tokens;
  int position = 0;
  std::vector<uint32_t> mask;
};
using Result = absl::StatusOr<SampledToken>;

Result ByReference(const Row& row) {
  return Sampler().Sample(row.logits, row.settings, row.recent_tokens,
                          row.position, row.mask);
}

// Whether the reference chooses `token` once an edge has moved by about as much
// as rounding can move it.
bool IsAtAnEdge(const Row& row, int32_t token) {
  return std::ranges::any_of(Values{0.99999F, 1.00001F}, [&](float nudge) {
    Row cut = row;
    Row tempered = row;
    if (cut.settings.top_p < 1) cut.settings.top_p *= nudge;
    tempered.settings.temperature *= nudge;
    return ByReference(cut)->token == token ||
           ByReference(tempered)->token == token;
  });
}

void ExpectClose(float got, float want) {
  if (got != want) {
    EXPECT_NEAR(got, want, 1e-5 + 1e-6 * std::abs(want));
  }
}

void ExpectAsReference(const Row& row, const Result& got) {
  const Result want = ByReference(row);
  ASSERT_EQ(got.status(), want.status());
  if (!want.ok()) return;
  if (got->token == want->token) {
    ExpectClose(got->logprob, want->logprob);
  } else {
    EXPECT_TRUE(IsAtAnEdge(row, got->token))
        << got->token << " instead of " << want->token;
  }
  ASSERT_EQ(got->top.size(), want->top.size());
  for (size_t i = 0; i < want->top.size(); ++i) {
    ASSERT_EQ(got->top[i].token, want->top[i].token) << "place " << i;
    ExpectClose(got->top[i].logprob, want->top[i].logprob);
  }
}

class CardSamplerTest : public CardTest {
 protected:
  // Draws from the rows in one batch, with no more memory than it is promised.
  static std::vector<Result> Sample(const std::vector<Row>& rows) {
    const int vocabulary = static_cast<int>(rows.front().logits.size());
    Harness h = CardWith(
        {.sequences = static_cast<int>(rows.size()), .vocabulary = vocabulary});
    Values logits;
    std::vector<Draw> draws;
    for (const Row& row : rows) {
      logits.insert(logits.end(), row.logits.begin(), row.logits.end());
      draws.push_back(
          {&row.settings, row.recent_tokens, row.position, row.mask});
    }
    h->Sample(h.Put(logits, vocabulary), absl::MakeSpan(draws));
    h.Finish();
    std::vector<Result> results;
    results.reserve(draws.size());
    for (const Draw& draw : draws) results.push_back(draw.result);
    return results;
  }

  static std::vector<Result> Compare(const std::vector<Row>& rows) {
    std::vector<Result> results = Sample(rows);
    for (size_t i = 0; i < rows.size(); ++i) {
      SCOPED_TRACE(testing::Message() << "row " << i);
      ExpectAsReference(rows[i], results[i]);
    }
    return results;
  }
};
MOTLEY_ON_EACH_CARD(CardSamplerTest);

Row RandomRow(int vocabulary, std::mt19937& random) {
  const auto one_of = [&]<typename T>(std::initializer_list<T> choices) {
    return choices.begin()[random() % choices.size()];
  };
  const auto fraction = [&] { return (random() >> 8) * 0x1p-24F; };
  Row row = {RandomFloats(vocabulary, random(), one_of({0.3F, 4.0F, 25.0F}))};
  // Rounding makes many ties, and zeros of both signs.
  if (random() % 2 == 0) {
    for (float& logit : row.logits) logit = std::round(logit);
  }
  // Edits matter most to likely tokens, and to those that have edits already.
  std::vector<int32_t> pool(12);
  for (int32_t& token : pool) {
    token = random() % vocabulary;
    if (random() % 2 == 0) row.logits[token] = std::ranges::max(row.logits);
  }
  SamplerSettings& s = row.settings;
  for (int i = one_of({0, 0, 3, 40}); i > 0; --i) {
    s.logit_biases.push_back(
        {pool[random() % 12], one_of({kBanned, -1.0F, 1.0F, 3 * fraction()})});
  }
  for (int i = one_of({0, 5, 64}); i > 0; --i) {
    row.recent_tokens.push_back(pool[random() % 12]);
  }
  s.repeat_penalty = one_of({1.0F, 0.8F, 1.3F});
  s.frequency_penalty = one_of({0.0F, -0.2F, 0.1F});
  s.presence_penalty = one_of({0.0F, -1.0F, 0.5F});
  s.top_k = one_of({0, 0, 0, 1, 2, 5, 40, vocabulary - 1, vocabulary + 1});
  s.top_p = one_of({0.0F, 1.0F, 1.0F, fraction(), fraction(), 0.9537F});
  s.min_p = one_of({0.0F, 0.0F, 0.0F, 0.05F, fraction(), 1.0F});
  s.temperature = one_of({0.0F, 0.01F, 0.7F, 1.0F, 1.0F, 3.0F, 100.0F});
  s.seed = random();
  s.logprobs = random() % 2 == 0;
  s.top_logprobs = one_of({0, 1, 3, 20});
  row.position = random() % 100000;
  return row;
}

std::vector<Row> RandomRows(int count, int vocabulary) {
  std::mt19937 random(vocabulary);
  std::vector<Row> rows(count);
  for (Row& row : rows) row = RandomRow(vocabulary, random);
  return rows;
}

TEST_P(CardSamplerTest, AgreesOnRandomSettings) {
  const struct {
    int rows, vocabulary;
  } shapes[] = {{6, 1}, {2 * kSamplerRows + 3, 13}, {40, 801}, {8, 5633}};
  for (const auto [rows, vocabulary] : shapes) {
    SCOPED_TRACE(vocabulary);
    Compare(RandomRows(rows, vocabulary));
  }
}

TEST_P(CardSamplerTest, AgreesUnderMasks) {
  for (const int vocabulary : {13, 801, 5633}) {
    SCOPED_TRACE(vocabulary);
    std::mt19937 random(vocabulary);
    std::vector<Row> rows = RandomRows(12, vocabulary);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (i % 4 == 0) continue;
      // Most tokens, a few, or one.
      rows[i].mask.resize(DivideRoundingUp(vocabulary, 32));
      for (uint32_t& word : rows[i].mask) {
        if (i % 4 == 1) word = ~(1U << random() % 32);
        if (i % 4 == 2 && random() % 8 == 0) word = random();
      }
      rows[i].mask.back() |= 1;
    }
    std::ranges::fill(rows.back().mask, 0);
    EXPECT_EQ(Compare(rows).back().status(), NothingAllowedError());
  }
}

TEST_P(CardSamplerTest, ARowDoesNotDependOnItsBatch) {
  std::vector<Row> rows = RandomRows(5, 300);
  for (Row& row : rows) row.settings.logprobs = true;
  const std::vector<Result> together = Sample(rows);
  EXPECT_EQ(Sample({rows[4], rows[0]}),
            (std::vector{together[4], together[0]}));
  EXPECT_EQ(Sample({rows[2]}).front(), together[2]);
}

// Sums of equal weights are exact, so these edges have no excuse.
TEST_P(CardSamplerTest, TiesGoToTheLowerToken) {
  const SamplerSettings cases[] = {
      {.temperature = 0},
      {.top_k = 3, .top_p = 1},
      {.top_k = 4, .top_p = 0.5},
      {.top_k = 0, .top_p = 0.01F},
      {.top_k = 0, .top_p = 1, .min_p = 1},
  };
  Values logits(515, 0.0F);
  logits[0] = logits[2] = -0.0F;
  std::vector<Row> rows;
  for (const SamplerSettings& settings : cases) {
    for (int at = 0; at < 6; ++at) rows.push_back({logits, settings, {}, at});
  }
  const std::vector<Result> results = Sample(rows);
  for (size_t i = 0; i < rows.size(); ++i) {
    EXPECT_EQ(results[i], ByReference(rows[i])) << "row " << i;
  }
}

TEST_P(CardSamplerTest, ExtremesDoNotOverflow) {
  const Values logits = {-kLargest, 3, kLargest, -1e-45F, 2.5, kLargest};
  const auto row = [&](SamplerSettings settings) {
    settings.logprobs = true;
    settings.top_logprobs = 9;
    return Row{logits, settings, {0, 2, 2}};
  };
  const std::vector<LogitBias> bans = {{2, kBanned}, {5, kBanned}};
  Compare({row({.top_k = 0, .top_p = 1, .min_p = 0, .temperature = 1e9}),
           row({.logit_biases = bans, .min_p = 0, .temperature = 1e-45F}),
           row({.logit_biases = {{1, INFINITY}}, .temperature = 0}),
           row({.logit_biases = {{2, kBanned}, {2, INFINITY}}, .top_k = 1}),
           row({.repeat_penalty = 1e9, .frequency_penalty = 1e9}),
           row({.logit_biases = {{1, kBanned},
                                 {2, kBanned},
                                 {3, kBanned},
                                 {4, kBanned},
                                 {5, kBanned}},
                .repeat_penalty = 1e9,
                .top_k = 3})});
}

TEST_P(CardSamplerTest, AFailureStaysInItsRow) {
  const Row good = {RandomFloats(259, 1, 5)};
  std::vector<Row> rows = {good};
  for (const float bad : {NAN, -NAN, INFINITY, -INFINITY}) {
    Row& row = rows.emplace_back(good);
    const int token = 258 - 80 * (static_cast<int>(rows.size()) - 2);
    row.logits[token] = bad;
    row.settings.logit_biases = {{token, kBanned}};  // It must not hide it.
  }
  Row& banned = rows.emplace_back(good);
  for (int t = 0; t < 259; ++t) {
    banned.settings.logit_biases.push_back({t, kBanned});
  }
  rows.push_back(rows.back());
  rows.back().settings.logit_biases.pop_back();

  const std::vector<Result> results = Compare(rows);
  EXPECT_EQ(results[4].status(), LogitsNotFiniteError());
  EXPECT_EQ(results[5].status(), EveryTokenBannedError());
  EXPECT_EQ(results[6].value().token, 258);
}

// The vocabulary is large enough to give a row the largest block.
TEST_P(CardSamplerTest, TakesTheLargestRequest) {
  constexpr int kVocabulary = 66001;
  Row row = {RandomFloats(kVocabulary, 1, 10),
             {.presence_penalty = 1,
              .top_k = 100,
              .logprobs = true,
              .top_logprobs = kMaxTopLogprobs}};
  for (int i = 0; i < kMaxLogitBiases; ++i) {
    row.settings.logit_biases.push_back({i, 0.5});
  }
  for (int i = 1; i <= kMaxPenaltyWindow; ++i) {
    row.recent_tokens.push_back(kVocabulary - i);
  }
  row.mask.assign(DivideRoundingUp(kVocabulary, 32), 0xFFFF7FFF);
  Compare({row});
}

}  // namespace
}  // namespace motley
