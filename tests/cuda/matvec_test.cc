#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/cuda/card_test.h"

namespace motley {
namespace {

class MatVecTest : public CardTest {
 protected:
  // For quantised weights and inputs that int8 holds exactly.
  static double Tolerance() {
    return Card()->name() == "cuda-half2" ? 5e-3 : 1e-5;
  }
};
MOTLEY_ON_EACH_CARD(MatVecTest);

TEST_P(MatVecTest, EveryTypeGivesTheSameBitsInAnyBatch) {
  const struct {
    int rows, blocks;
    bool accumulate;
  } shapes[] = {{1, 1, false}, {19, 9, true}};
  for (const TypeInfo& type : AllTypes()) {
    for (const auto& s : shapes) {
      SCOPED_TRACE(testing::Message() << type.name << " x " << s.rows);
      const int cols = s.blocks * std::max(type.block_weights, 13);
      const Stored stored(type.type, 1, s.rows, cols);
      const auto run = [&](Harness& h, int step_rows) {
        const Weights weights = h.Load(stored);
        const Matrix in = h.Put(WholeRows(7, cols), cols);
        const Matrix out = h.Put(RandomFloats(7 * s.rows, 2), s.rows);
        InSteps(7, step_rows, [&](Range rows) {
          h->MatMul(in.Rows(rows), {{weights, out.Rows(rows), s.accumulate},
                                    /*no weights*/ {}});
        });
        return h.Get(out);
      };
      const Values whole = Check(type.block_weights > 1 ? Tolerance() : 1e-6,
                                 [&](Harness& h) { return run(h, 7); });
      // The last step of these has a single row.
      Harness card = Card();
      EXPECT_EQ(run(card, 2), whole);
    }
  }
}

TEST_P(MatVecTest, ProductsOfUnlikeTypesShareAnInput) {
  using enum TensorType;
  const Stored stored[] = {{kQ6_K, 1, 9, 512},
                           {kF32, 1, 3, 512},
                           {kQ4_0, 1, 40, 512},
                           {kBF16, 1, 8, 512},
                           {kQ5_K, 1, 17, 512}};
  Check(Tolerance(), [&](Harness& h) {
    std::vector<Product> p;
    for (const Stored& s : stored) {
      p.push_back({h.Load(s), h.Blank(3, s.source.rows())});
    }
    h->MatMul(h.Put(WholeRows(3, 512), 512), {p[0], p[1], p[2], p[3], p[4]});
    Values all;
    for (const Product& product : p) {
      // On one scale, so that no product hides behind another.
      const Values out = h.Get(product.out);
      const float largest = std::ranges::max(out);
      for (const float value : out) all.push_back(value / largest);
    }
    return all;
  });
}

TEST_P(MatVecTest, InputsTooLongForSharedMemory) {
  constexpr int kCols = 35 * 256;
  for (const TensorType type : {TensorType::kQ6_K, TensorType::kF16}) {
    const Stored stored(type, 1, 5, kCols);
    const auto run = [&](Harness& h, int rows) {
      const Matrix out = h.Blank(rows, 5);
      h->MatMul(h.Put(WholeRows(rows, kCols), kCols), {{h.Load(stored), out}});
      return h.Get(out);
    };
    Values four = Check(Tolerance(), [&](Harness& h) { return run(h, 4); });
    Harness card = Card();
    four.resize(5);
    EXPECT_EQ(run(card, 1), four);
  }
}

// On a small card, threads take several tiles each. The matrix also crosses the
// workspace in several loads.
TEST_P(MatVecTest, ALargeMatrix) {
  constexpr int kRows = 3001;
  const Stored stored(TensorType::kF16, 1, kRows, 300);
  Check(1e-6,
        [&](Harness& h) {
          const Matrix out = h.Blank(1, kRows);
          h->MatMul(h.Put(WholeRows(1, 300), 300), {{h.Load(stored), out}});
          return h.Get(out);
        },
        {.rows = 1, .input_values_per_row = 300});
}

TEST_P(MatVecTest, TheLargestCodesAndInputsDoNotOverflow) {
  for (const TypeInfo& type : AllTypes()) {
    for (const int filler : ExtremeFillers(type.type)) {
      if (type.block_weights == 1) continue;
      SCOPED_TRACE(testing::Message() << type.name << " of " << filler);
      const Stored stored(type.type, 1, 8, 256, filler);
      Values in(2 * 256, 0x1p70F);
      std::fill_n(in.begin(), 256, -0x1p70F);
      Check(Tolerance(), [&](Harness& h) {
        const Matrix out = h.Blank(2, 8);
        h->MatMul(h.Put(in, 256), {{h.Load(stored), out}});
        return h.Get(out);
      });
    }
  }
}

TEST_P(MatVecTest, RoundsInputsWellAndPassesNanOn) {
  for (const TypeInfo& type : AllTypes()) {
    SCOPED_TRACE(type.name);
    const Stored stored(type.type, 1, 16, 512);
    Values in = RandomFloats(3 * 512, 1);
    std::fill_n(in.begin(), 256, 0);
    const auto run = [&](Harness& h) {
      const Matrix out = h.Blank(3, 16);
      h->MatMul(h.Put(in, 512), {{h.Load(stored), out}});
      return h.Get(out);
    };
    Check(0.01, run);
    in[512 + 77] = NAN;
    Harness card = Card();
    const Values out = run(card);
    for (int i = 0; i < 3 * 16; ++i) EXPECT_EQ(std::isnan(out[i]), i / 16 == 1);
  }
}

TEST_P(MatVecTest, TakesOnlyTheRowsThatASourcePicks) {
  Values stored(40);
  std::iota(stored.begin(), stored.end(), 0);
  const WeightSource source = {
      TensorType::kF32,  reinterpret_cast<std::byte*>(stored.data()), 2, 20, 1,
      {{2, 4}, {15, 16}}};
  Harness h = Card();
  const Matrix out = h.Blank(2, 3);
  h->ExpertMatMul(h.Put({2}, 1), {h.Put<Route>({{1, 0}, {0, 0}}), 1, 2},
                  {{h->LoadWeights(source).value(), out}});
  EXPECT_EQ(h.Get(out), (Values{44, 46, 70, 4, 6, 30}));
}

TEST_P(MatVecTest, Experts) {
  const Stored up(TensorType::kQ4_K, 5, 21, 256);
  const Stored down(TensorType::kF16, 5, 10, 21);
  Check(Tolerance(), [&](Harness& h) {
    const Routes routes = {h.Put(std::vector<Route>(4 * 3)), 4, 3};
    const Matrix hidden = h.Blank(routes.size(), 21);
    const Matrix results = h.Blank(routes.size(), 10);
    const Matrix out = h.Put(Values(4 * 10, 1), 10);
    h->ChooseRoutes(h.Put(RandomFloats(4 * 5, 3, 2), 5), routes);
    h->ExpertMatMul(h.Put(WholeRows(4, 256), 256), routes,
                    {{h.Load(up), hidden}});
    h->ExpertMatMul(hidden, routes, {{h.Load(down), results}});
    h->AddRouted(results, routes, out);
    return h.Get(out);
  });
}

}  // namespace
}  // namespace motley
