// Products of more than kDecodeRows rows, against the reference.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/progress.h"
#include "gtest/gtest.h"
#include "kernels/quant/quantize.h"
#include "kernels/quant/tensor_type.h"
#include "tests/cuda/card_test.h"
#include "tests/cuda/rig.h"

namespace motley {
namespace {

using enum TensorType;

// From so many inputs on, a matrix of at least 128 by 64 may go to cuBLAS.
constexpr int kManyInputs = 192;

// Only F32 weights are sure to be multiplied in fp32.
double ToleranceOf(TensorType type) { return type == kF32 ? 1e-5 : 4e-3; }

Values RowOf(const Values& values, int row, int cols) {
  return {values.begin() + row * cols, values.begin() + (row + 1) * cols};
}

void ScaleRow(Values& values, int row, int cols, float factor) {
  for (int i = 0; i < cols; ++i) values[row * cols + i] *= factor;
}

class GemmTest : public CardTest {
 protected:
  using Run = absl::FunctionRef<Values(Harness&)>;

  // A test's cases share backends, which take long to make.
  void SetUp() override {
    CardTest::SetUp();
    if (IsSkipped()) return;
    // These ask for a workspace of only 1.3 MiB.
    constexpr WorkBounds kSmall = {
        .rows = 200, .sequences = 1, .input_values_per_row = 256};
    card_.emplace(CardWith(kSmall));
    reference_.emplace(ReferenceWith(kSmall));
  }

  void Compare(double tolerance, Run run) {
    EXPECT_LE(Error(run(*card_), run(*reference_)), tolerance);
  }

  // Each row of `cols` results is judged by its own size, and must be NaN where
  // the reference's is.
  void CompareRows(double tolerance, int cols, Run run) {
    const Values got = run(*card_);
    const Values want = run(*reference_);
    for (int row = 0; row < std::ssize(want) / cols; ++row) {
      const Values got_row = RowOf(got, row, cols);
      if (std::isnan(want[row * cols])) {
        EXPECT_TRUE(
            std::ranges::all_of(got_row, [](float x) { return std::isnan(x); }))
            << "row " << row;
      } else {
        EXPECT_LE(Error(got_row, RowOf(want, row, cols)), tolerance)
            << "row " << row;
      }
    }
  }

  // `start` is what the product is added to, if anything.
  static Values Multiply(Harness& h, const Stored& stored, const Values& in,
                         const Values& start = {}) {
    const Weights weights = h.Load(stored);
    // Off by a row, so that an odd width is misaligned from the start.
    Values padded(weights.cols, NAN);
    padded.insert(padded.end(), in.begin(), in.end());
    const int rows = std::ssize(in) / weights.cols;
    const Matrix out = start.empty() ? h.Blank(rows, weights.rows)
                                     : h.Put(start, weights.rows);
    h->MatMul(h.Put(padded, weights.cols).Rows({1, rows + 1}),
              {{weights, out, !start.empty()}});
    return h.Get(out);
  }

  static Routes PutRoutes(Harness& h, int rows, int per_row,
                          absl::FunctionRef<int(int)> expert_of) {
    std::vector<Route> routes(rows * per_row);
    for (int i = 0; i < std::ssize(routes); ++i) routes[i] = {expert_of(i), 1};
    return {h.Put(routes), rows, per_row};
  }

  std::optional<Harness> card_;
  std::optional<Harness> reference_;
};

TEST_P(GemmTest, ShowsTheHostItsProgress) {
  EXPECT_FALSE(ProgressPage::TakeAll());
  Multiply(*card_, Stored(kQ8_0, 1, 16, 64), WholeRows(kDecodeRows + 1, 64));
  EXPECT_TRUE(ProgressPage::TakeAll());
  card_->Put(std::vector<std::byte>(kMiB));
  card_->Finish();
  EXPECT_TRUE(ProgressPage::TakeAll());
}

TEST_P(GemmTest, EveryTypeAtAwkwardSizes) {
  const struct {
    int rows, blocks, inputs;
    bool accumulate;
  } shapes[] = {{1, 1, 9, false}, {131, 1, 19, true}, {21, 3, 37, false}};
  for (const TypeInfo& type : AllTypes()) {
    for (const auto& s : shapes) {
      SCOPED_TRACE(testing::Message() << type.name << " x " << s.rows);
      // Small blocks get rows that end within a tile, or within a line.
      const int cols =
          s.blocks * (type.block_weights == 1    ? 59
                      : type.block_weights == 32 ? 96
                                                 : type.block_weights);
      const Stored stored(type.type, 1, s.rows, cols);
      const Values in = WholeRows(s.inputs, cols);
      const Values start = RandomFloats(s.accumulate * s.inputs * s.rows, 2);
      Compare(ToleranceOf(type.type),
              [&](Harness& h) { return Multiply(h, stored, in, start); });
    }
  }
}

TEST_P(GemmTest, MoreRowsThanABandAndColumnsInParts) {
  const struct {
    int rows, cols;
  } shapes[] = {{17 * 128 + 3, 32}, {130, 800}};
  for (const auto& s : shapes) {
    SCOPED_TRACE(s.rows);
    const Stored stored(kQ8_0, 1, s.rows, s.cols);
    const Values in = WholeRows(9, s.cols);
    const Values start = RandomFloats(9 * s.rows, 2, 10);
    Compare(ToleranceOf(kQ8_0),
            [&](Harness& h) { return Multiply(h, stored, in, start); });
  }
}

TEST_P(GemmTest, ManyInputsGoThroughCublas) {
  for (const TypeInfo& type : AllTypes()) {
    SCOPED_TRACE(type.name);
    const bool quantised = type.block_weights > 1;
    const int cols = quantised ? RoundUp(96, type.block_weights) : 67;
    const Stored stored(type.type, 1, 131, cols);
    const Values in = WholeRows(kManyInputs + 1, cols);
    TakeBlasCalls();
    Compare(ToleranceOf(type.type),
            [&](Harness& h) { return Multiply(h, stored, in); });
    // Pascal's own loops are faster for quantised weights.
    const bool pascal = GetParam().name.starts_with("p10");
    if (const std::optional<int64_t> calls = TakeBlasCalls()) {
      EXPECT_EQ(*calls, quantised && pascal ? 0 : 1);
    }
  }
}

TEST_P(GemmTest, AMatrixLargerThanTheWorkspace) {
  constexpr int kRows = 10501;
  const Stored stored(kBF16, 1, kRows, 64);
  const Values in = WholeRows(kManyInputs, 64);
  TakeBlasCalls();
  const Values got =
      Multiply(*card_, stored, in, Values(kManyInputs * kRows, 1));
  EXPECT_GE(TakeBlasCalls().value_or(2), 2);

  for (const int row : {0, kManyInputs - 1}) {
    const Values want =
        Multiply(*reference_, stored, RowOf(in, row, 64), Values(kRows, 1));
    EXPECT_LE(Error(RowOf(got, row, kRows), want), 1e-5);
  }
}

TEST_P(GemmTest, ProductsOfMixedTypesShareAnInput) {
  const Stored stored[] = {{kQ4_K, 1, 9, 256},
                           {kF32, 1, 128, 256},
                           {kQ6_K, 1, 5, 256},
                           {kF32, 1, 1, 256},
                           {kF16, 1, 128, 256}};
  const Values in = WholeRows(kManyInputs, 256);
  const auto run = [&](Harness& h) {
    std::vector<Product> p;
    for (const Stored& s : stored) {
      p.push_back({h.Load(s), h.Blank(kManyInputs, s.source.rows())});
    }
    h->MatMul(h.Put(in, 256), {p[0], p[1], p[2], {}, p[3], p[4]});
    std::vector<Values> results;
    results.reserve(p.size());
    for (const Product& product : p) results.push_back(h.Get(product.out));
    return results;
  };
  const std::vector<Values> got = run(*card_);
  const std::vector<Values> want = run(*reference_);
  for (int i = 0; i < std::ssize(stored); ++i) {
    EXPECT_LE(Error(got[i], want[i]), ToleranceOf(stored[i].source.type)) << i;
  }
}

TEST_P(GemmTest, RoundsInputsWell) {
  const Stored stored(kQ4_K, 1, 32, 1024);
  const Values in = RandomFloats(9 * 1024, 1);
  CompareRows(0.01, 32, [&](Harness& h) { return Multiply(h, stored, in); });
}

TEST_P(GemmTest, EachInputKeepsItsOwnSizeAndItsOwnNan) {
  for (const TensorType type : {kF16, kQ8_0}) {
    for (const int inputs : {9, kManyInputs}) {
      SCOPED_TRACE(testing::Message() << InfoOf(type).name << " x " << inputs);
      const Stored stored(type, 1, 128, 64);
      Values in = WholeRows(inputs, 64);
      Values start = RandomFloats(inputs * 128, 2);
      const float sizes[] = {0x1p100F, 0x1p16F, 0x1p-22F, 0x1p-36F};
      for (int i = 0; i < 4; ++i) {
        ScaleRow(in, inputs - 1 - i, 64, sizes[i]);
        ScaleRow(start, inputs - 1 - i, 128, sizes[i]);
      }
      ScaleRow(in, 0, 64, 0);
      in[64 + 40] = NAN;
      CompareRows(ToleranceOf(type), 128,
                  [&](Harness& h) { return Multiply(h, stored, in, start); });
    }
  }
}

TEST_P(GemmTest, WeightsMayFillTheirTypesRange) {
  const struct {
    TensorType type;
    float size;
  } cases[] = {{kF16, 60000}, {kBF16, 1e30F}, {kBF16, 1e-10F}};
  for (const auto& c : cases) {
    for (const int inputs : {9, kManyInputs}) {
      SCOPED_TRACE(testing::Message() << c.size << " x " << inputs);
      Stored stored(c.type, 1, 128, 64);
      Quantize(c.type, RandomFloats(128 * 64, 1, c.size), stored.bytes.data());
      const Values in = WholeRows(inputs, 64);
      const Values start = RandomFloats(inputs * 128, 2, c.size);
      Compare(ToleranceOf(c.type),
              [&](Harness& h) { return Multiply(h, stored, in, start); });
    }
  }
}

TEST_P(GemmTest, TheLargestCodesAndInputsDoNotOverflow) {
  for (const TypeInfo& type : AllTypes()) {
    if (type.block_weights == 1) continue;
    for (const int filler : ExtremeFillers(type.type)) {
      SCOPED_TRACE(testing::Message() << type.name << " of " << filler);
      const Stored stored(type.type, 1, 8, 256, filler);
      Values in(9 * 256, 127);
      ScaleRow(in, 0, 256, -1);
      // Equal terms round the same way in fp16, and some of these sums cancel
      // to a sixteenth.
      Compare(0.03, [&](Harness& h) { return Multiply(h, stored, in); });
    }
  }
}

TEST_P(GemmTest, ExpertsOfEveryTypeTakeBothFormsOfInput) {
  constexpr int kRows = 23;
  for (const TypeInfo& type : AllTypes()) {
    const int cols = type.block_weights == 1 ? 21 : type.block_weights;
    const Stored stored(type.type, 3, 13, cols);
    for (const int inputs : {kRows, 2 * kRows}) {
      SCOPED_TRACE(testing::Message() << type.name << " x " << inputs);
      const auto run = [&](Harness& h) {
        const Matrix out = h.Blank(2 * kRows, 13);
        h->ExpertMatMul(h.Put(WholeRows(inputs, cols), cols),
                        PutRoutes(h, kRows, 2, [](int i) { return i % 7 % 3; }),
                        {{h.Load(stored), out}});
        return h.Get(out);
      };
      Compare(ToleranceOf(type.type), run);
    }
  }
}

TEST_P(GemmTest, ExpertsMayBeIdleOrTakeEverything) {
  constexpr int kRows = 58;
  const Stored gate(kQ4_0, 19, 20, 64);
  const Stored up(kF32, 19, 3, 64);
  const struct {
    const char* name;
    int (*expert_of)(int);
  } cases[] = {
      {"all to the first", [](int) { return 0; }},
      {"all to the last", [](int) { return 18; }},
      {"one in every row, some in none",
       [](int i) { return i % 3 == 0 ? 8 : i * i % 19; }},
  };
  Values in = WholeRows(kRows, 64);
  ScaleRow(in, 5, 64, 0x1p40F);
  in[7 * 64] = NAN;
  for (const auto& c : cases) {
    SCOPED_TRACE(c.name);
    CompareRows(ToleranceOf(kQ4_0), 20, [&](Harness& h) {
      const Matrix out = h.Put(RandomFloats(3 * kRows * 20, 1, 0.1F), 20);
      h->ExpertMatMul(
          h.Put(in, 64), PutRoutes(h, kRows, 3, c.expert_of),
          {{h.Load(up), h.Blank(3 * kRows, 3)}, {h.Load(gate), out, true}});
      return h.Get(out);
    });
  }
}

// Rows of two values are mostly padding, so these take several passes.
TEST_P(GemmTest, SortsThousandsOfRoutesAmongHundredsOfExperts) {
  constexpr int kRows = 1100;
  constexpr int kPerRow = 10;
  const Stored stored(kF32, 515, 1, 2);
  const auto run = [&](Harness& h) {
    const Matrix out = h.Blank(kRows * kPerRow, 1);
    h->ExpertMatMul(h.Put(RandomFloats(kRows * kPerRow * 2, 1), 2),
                    PutRoutes(h, kRows, kPerRow,
                              [](int i) { return 514 - i * i % 103 * 5; }),
                    {{h.Load(stored), out}});
    return h.Get(out);
  };
  Compare(1e-6, run);
}

// Plain kernels have no path of their own for long steps.
std::vector<TestCard> TunedCards() {
  std::vector<TestCard> cards = TestCards();
  std::erase_if(cards, [](const TestCard& card) {
    return card.options && card.options->plain;
  });
  return cards;
}

INSTANTIATE_TEST_SUITE_P(, GemmTest, testing::ValuesIn(TunedCards()),
                         [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace motley
