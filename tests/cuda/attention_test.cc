#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "base/progress.h"
#include "tests/cuda/card_test.h"

namespace motley {
namespace {

struct Shape {
  int heads;
  int kv_heads;
  int size;
  CacheTypes types;
};

// One sequence's rows in a step.
struct Chunk {
  int first_index;
  int rows;
};

// A cache that is NaN but for the tokens of some chunks and all before them.
// Chunk n has slot n. The pages before its own are drawn at random from a few
// that all share, so that a long context takes no longer to set up.
class Scene {
 public:
  Scene(Harness& harness, Shape shape, std::vector<Chunk> chunks,
        float value_limit = 1, float key_bias = 0)
      : harness_(harness),
        shape_(shape),
        chunks_(std::move(chunks)),
        value_limit_(value_limit),
        key_bias_(key_bias),
        cache_{nullptr, shape.kv_heads, shape.size, shape.types} {
    std::vector<Chunk> stored;
    stored.reserve(chunks_.size() + 1);
    for (const auto& [first, rows] : chunks_) {
      stored.push_back(
          {first - first % kPageTokens, first % kPageTokens + rows});
    }
    stored.push_back({0, kSharedPages * kPageTokens});
    PlacePages(stored);
    for (int slot = 0; slot < std::ssize(stored); ++slot) {
      Store(slot, stored[slot]);
    }
  }

  // Stores other keys and values, of which the first have `first_key` and
  // `first_value` added.
  void Store(int slot, Chunk chunk, float first_key = 0,
             float first_value = 0) {
    const int cols = shape_.kv_heads * shape_.size;
    Values keys = RandomFloats(chunk.rows * cols, ++seed_, 3);
    Values values = RandomFloats(chunk.rows * cols, ++seed_, value_limit_);
    for (float& key : keys) key += key_bias_;
    keys[0] += first_key;
    values[0] += first_value;
    harness_->StoreKv(BatchOf({{{0, chunk.rows}, slot, chunk.first_index}}),
                      harness_.Put(keys, cols), harness_.Put(values, cols),
                      cache_);
  }

  // Lets every row see so many tokens, whatever its own index.
  void Unmask(int tokens) { visible_tokens_ = tokens; }

  // One for each row of each chunk.
  Values Queries(float limit = 3) const {
    return RandomFloats(Rows().size() * query_cols(), 1, limit);
  }

  // Attends in steps of `step_rows` rows, or all at once.
  Values Attend(const Values& queries, int step_rows = 1 << 20) {
    const std::vector<SequenceRows> rows = Rows();
    const Matrix in = harness_.Put(queries, query_cols());
    const Matrix out = harness_.Blank(in.rows, in.cols);
    InSteps(in.rows, step_rows, [&](Range step) {
      std::vector<SequenceRows> sequences;
      for (int r = 0; r < step.size(); ++r) {
        const SequenceRows& row = rows[step.begin + r];
        if (r == 0 || row.slot != sequences.back().slot) {
          sequences.push_back({{r, r}, row.slot, row.first_index});
        }
        ++sequences.back().rows.end;
      }
      harness_->Attend(BatchOf(sequences), in.Rows(step), cache_,
                       out.Rows(step));
    });
    return harness_.Get(out);
  }

 private:
  static constexpr int kSharedPages = 3;

  static int EndPage(const Chunk& chunk) {
    return DivideRoundingUp(chunk.first_index + chunk.rows, kPageTokens);
  }
  int query_cols() const { return shape_.heads * shape_.size; }

  // The last slot has the shared pages. Page 0 is nobody's, and table entries
  // that are not in use point far outside the cache.
  void PlacePages(const std::vector<Chunk>& stored) {
    int page_count = 1;
    for (const Chunk& chunk : stored) {
      pages_per_slot_ = std::max(pages_per_slot_, EndPage(chunk));
      page_count += EndPage(chunk) - chunk.first_index / kPageTokens;
    }
    std::mt19937 random(page_count);
    std::vector<int32_t> pages(page_count - 1);
    std::iota(pages.begin(), pages.end(), 1);
    std::ranges::shuffle(pages, random);

    std::vector<int32_t> tables(stored.size() * pages_per_slot_, 1 << 20);
    auto next = pages.begin();
    for (int slot = 0; slot < std::ssize(stored); ++slot) {
      for (int i = 0; i < EndPage(stored[slot]); ++i) {
        tables[slot * pages_per_slot_ + i] =
            i < stored[slot].first_index / kPageTokens
                ? pages.rbegin()[random() % kSharedPages]
                : *next++;
      }
    }
    tables_ = harness_.Put(tables);
    cache_.pages = harness_.Put(
        std::vector(page_count * cache_.page_bytes(), std::byte{0xff}));
  }

  // The slot and the index of each row.
  std::vector<SequenceRows> Rows() const {
    std::vector<SequenceRows> rows;
    for (int slot = 0; slot < std::ssize(chunks_); ++slot) {
      for (int i = 0; i < chunks_[slot].rows; ++i) {
        rows.push_back({{}, slot, chunks_[slot].first_index + i});
      }
    }
    return rows;
  }

  Batch BatchOf(const std::vector<SequenceRows>& sequences) {
    return {harness_.Put(sequences), static_cast<int>(sequences.size()),
            tables_, pages_per_slot_, visible_tokens_};
  }

  Harness& harness_;
  Shape shape_;
  std::vector<Chunk> chunks_;
  float value_limit_;
  float key_bias_;
  KvCache cache_;
  const int32_t* tables_ = nullptr;
  int pages_per_slot_ = 0;
  int visible_tokens_ = 0;
  uint32_t seed_ = 1;
};

struct Case {
  const char* name;
  Shape shape;
  std::vector<Chunk> chunks;
};

class AttentionTest : public CardTest {
 protected:
  static constexpr double kFloatTolerance = 5e-6;

  // For a prompt, tensor cores take queries and weights as halves. The P100
  // sums the weighted values of a page as halves.
  static double PromptTolerance() {
    Harness card = Card();
    if (card->name() == "cuda-half2") return 4e-3;
    return card->name() == "cuda-tensor" ? 2e-3 : kFloatTolerance;
  }

  static void CheckCases(double tolerance, const std::vector<Case>& cases) {
    for (const Case& c : cases) {
      SCOPED_TRACE(c.name);
      Check(tolerance, [&](Harness& harness) {
        Scene scene(harness, c.shape, c.chunks);
        return scene.Attend(scene.Queries());
      });
    }
  }
};

TEST_P(AttentionTest, OnlyAPromptShowsTheHostItsProgress) {
  Harness card = Card();
  for (const int rows : {kDecodeRows + 1, kDecodeRows}) {
    Scene scene(card, {2, 1, 32}, {{0, rows}});
    scene.Attend(scene.Queries());
    EXPECT_EQ(ProgressPage::TakeAll(), rows > kDecodeRows);
  }
}

TEST_P(AttentionTest, TurnsStayAccurateFarIntoAContext) {
  const std::vector<Position> positions = {
      {{0, 0, 0}}, {{1, 2, 3}}, {{4097, 11, 70001}}, {{262143, 260000, 99}}};
  std::vector<RotaryPair> pairs(67);
  for (int j = 0; j < std::ssize(pairs); ++j) {
    pairs[j] = {std::pow(0.8F, static_cast<float>(j)), j % 3};
  }
  Check(3e-7, [&](Harness& harness) {
    const Matrix turns = harness.Blank(positions.size(), 2 * pairs.size());
    harness->ComputeTurns(harness.Put(positions), harness.Put(pairs), turns);
    return harness.Get(turns);
  });
}

TEST_P(AttentionTest, RotateTurnsOnlyTheLeadingPairs) {
  constexpr int kRows = 9;
  constexpr int kSize = 26;
  for (const Pairing pairing : {Pairing::kAdjacent, Pairing::kHalves}) {
    for (const int pairs : {5, kSize / 2}) {
      SCOPED_TRACE(pairs);
      Check(3e-7, [&](Harness& harness) {
        const Matrix x =
            harness.Put(RandomFloats(kRows * 3 * kSize, 1), 3 * kSize);
        harness->Rotate(
            harness.Put(RandomFloats(kRows * 2 * pairs, 2), 2 * pairs), pairing,
            kSize, x);
        return harness.Get(x);
      });
    }
  }
}

TEST_P(AttentionTest, Decodes) {
  CheckCases(
      kFloatTolerance,
      {{"the 35B's heads", {8, 1, 256}, {{70, 1}}},
       {"the 27B's group", {12, 2, 64}, {{0, 1}, {130, 1}}},
       {"drafts across a page and a part", {4, 2, 20}, {{62, 4}, {30, 4}}},
       {"a group of uneven bundles", {38, 2, 9}, {{65, 2}}},
       {"the largest head", {1, 1, kMaxHeadSize}, {{66, 1}}},
       {"threads left over from the teams", {2, 1, 100}, {{95, 1}}},
       {"heads of one value", {3, 3, 1}, {{200, 1}}},
       {"more tiles than there can be parts", {2, 1, 24}, {{4300, 1}}}});
}

TEST_P(AttentionTest, ReadsPrompts) {
  CheckCases(
      PromptTolerance(),
      {{"the 35B's heads", {8, 1, 256}, {{27, 9}}},
       {"tiles that end within a row", {6, 2, 20}, {{0, 45}}},
       {"a head that is padded", {2, 1, 70}, {{120, 13}}},
       {"a row of several tiles", {70, 1, 3}, {{0, 9}}},
       {"rows that see nothing of the last part", {2, 2, 16}, {{500, 30}}},
       {"too large a head for tiles", {1, 1, 264}, {{0, 9}}},
       {"the shortest prompt beside one row",
        {1, 1, 4},
        {{3, 1}, {0, kDecodeRows + 1}}},
       {"prompts among rows that decode",
        {2, 1, 12},
        {{700, 1},
         {0, 33},
         {61, kDecodeRows},
         {250, kDecodeRows + 1},
         {0, 1}}}});
}

TEST_P(AttentionTest, ReadsQuantisedCaches) {
  for (const CacheTypes types : kQuantisedCaches) {
    SCOPED_TRACE(NameOf(types));
    CheckCases(kFloatTolerance,
               {{"drafts across a part", {5, 1, 72, types}, {{63, 2}}},
                {"a head within one block", {2, 2, 5, types}, {{33, 1}}}});
    CheckCases(PromptTolerance(),
               {{"a prompt with a padded head", {2, 1, 72, types}, {{27, 9}}}});
  }
  const CacheTypes types = kQuantisedCaches[0];
  CheckCases(kFloatTolerance,
             {{"the largest head", {1, 1, kMaxHeadSize, types}, {{2, 1}}}});
  CheckCases(PromptTolerance(),
             {{"the 35B's heads", {8, 1, 256, types}, {{0, 9}}},
              {"a prompt in parts", {1, 1, 32, types}, {{250, 9}, {5, 1}}}});
}

// Beyond a sequence's end lie NaNs at first, and then rejected drafts.
TEST_P(AttentionTest, AQuantisedRowDependsOnNothingAfterIt) {
  Harness card = Card();
  Scene scene(card, {2, 1, 20, kQuantisedCaches[0]}, {{62, 3}, {5, 1}});
  const Values queries = scene.Queries();
  const Values alone = scene.Attend(queries, 1);
  scene.Store(0, {65, 3}, /*first_key=*/INFINITY, /*first_value=*/NAN);
  scene.Store(1, {6, 2});
  EXPECT_EQ(scene.Attend(queries), alone);
}

TEST_P(AttentionTest, AQuantisedCacheKeepsNansAndTheLargestHalves) {
  const Shape shape = {1, 1, 32, kQuantisedCaches[0]};
  Check(PromptTolerance(), [&](Harness& harness) {
    Scene scene(harness, shape, {{0, 9}}, /*value_limit=*/65000);
    return scene.Attend(scene.Queries());
  });
  Harness card = Card();
  Scene scene(card, shape, {{3, 1}, {3, 1}});
  scene.Store(0, {1, 1}, /*first_key=*/NAN);
  scene.Store(1, {1, 1}, /*first_key=*/0, /*first_value=*/NAN);
  EXPECT_TRUE(std::ranges::all_of(scene.Attend(scene.Queries()),
                                  [](float x) { return std::isnan(x); }));
}

TEST_P(AttentionTest, ReadsAnImageWithoutAMask) {
  // The second has two parts, and its last step is as short as a decode step.
  for (const auto& [size, chunk] :
       {std::pair(72, Chunk{0, 35}), std::pair(8, Chunk{250, 23})}) {
    SCOPED_TRACE(size);
    Check(PromptTolerance(), [size, chunk](Harness& harness) {
      Scene scene(harness, {1, 1, size}, {chunk});
      scene.Unmask(chunk.first_index + chunk.rows);
      return scene.Attend(scene.Queries(), /*step_rows=*/20);
    });
  }
}

// Tiny heads leave room for the fewest records, so these rows get fewer parts
// than they would alone.
TEST_P(AttentionTest, DecodesManySequencesInOneStep) {
  CheckCases(kFloatTolerance,
             {{"with drafts",
               {1, 1, 1},
               {{600, 1}, {3, 8}, {0, 7}, {640, 1}, {70, 2}}},
              {"a row each", {1, 1, 1}, std::vector<Chunk>(10, {600, 1})}});
}

// The long row would take more parts than there are records for in a full step.
TEST_P(AttentionTest, ARowDoesNotDependOnItsBatch) {
  Harness card = Card();
  Scene scene(card, {3, 1, 2}, {{126, 4}, {5, 2}, {2000, 1}, {64, 1}});
  const Values queries = scene.Queries();
  const Values alone = scene.Attend(queries, 1);
  EXPECT_EQ(scene.Attend(queries, 3), alone);
  EXPECT_EQ(scene.Attend(queries, kDecodeRows), alone);
}

// One key is far above the rest for some queries and far below for others, and
// comes late. Without care its score, and the sums of values, overflow halves.
TEST_P(AttentionTest, SurvivesLargeScoresAndValues) {
  for (const int rows : {2, 10}) {
    SCOPED_TRACE(rows);
    Check(rows > kDecodeRows ? PromptTolerance() : kFloatTolerance,
          [&](Harness& harness) {
            constexpr int kSize = 16;
            Scene scene(harness, {3, 1, kSize}, {{420, rows}}, 60000);
            scene.Store(0, {420, 1}, /*first_key=*/60000);
            Values queries = scene.Queries(0.01F);
            for (size_t i = 0; i < queries.size(); i += kSize) {
              queries[i] = i % 3 == 0 ? 1000 : 0;
            }
            return scene.Attend(queries);
          });
  }
}

// As in Qwen2: scores reach hundreds, and only their small differences count.
TEST_P(AttentionTest, TellsApartKeysThatShareALargeBias) {
  Check(std::max(PromptTolerance(), 1e-3), [](Harness& harness) {
    Scene scene(harness, {5, 1, 128}, {{40, 9}}, /*value_limit=*/1,
                /*key_bias=*/200);
    return scene.Attend(scene.Queries());
  });
}

TEST_P(AttentionTest, NanReachesOnlyItsOwnSequence) {
  constexpr int kSize = 8;
  for (const int rows : {2, 9}) {
    SCOPED_TRACE(rows);
    Harness card = Card();
    Scene scene(card, {1, 1, kSize},
                {{260, rows}, {70, rows}, {70, rows}, {70, rows}});
    scene.Store(0, {257, 1}, /*first_key=*/NAN);
    scene.Store(1, {65, 1}, /*first_key=*/0, /*first_value=*/NAN);
    Values queries = scene.Queries();
    queries[2 * rows * kSize + 5] = NAN;
    const Values out = scene.Attend(queries);
    for (int i = 0; i < std::ssize(out); ++i) {
      const int row = i / kSize;
      const bool spoiled =
          row < rows || (row < 2 * rows && i % kSize == 0) || row == 2 * rows;
      ASSERT_EQ(std::isnan(out[i]), spoiled) << "at " << i;
    }
  }
}

MOTLEY_ON_EACH_CARD(AttentionTest);

}  // namespace
}  // namespace motley
