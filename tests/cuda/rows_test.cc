#include <cmath>

#include "tests/cuda/card_test.h"

namespace motley {
namespace {

class RowsTest : public CardTest {};
MOTLEY_ON_EACH_CARD(RowsTest);

TEST_P(RowsTest, GathersNormsAndGates) {
  for (const int cols : {1, 13, 2051}) {
    SCOPED_TRACE(cols);
    Values gates = RandomFloats(3 * cols, 2, 6);
    gates[0] = -200;
    Check(2e-6, [&](Harness& h) {
      const float* weight = h.Put(RandomFloats(cols, 1));
      const Matrix gate = h.Put(gates, cols);
      const Matrix x = h.Blank(3, cols);
      h->GatherRows(h.Put(RandomFloats(5 * cols, 4), cols),
                    h.Put<int32_t>({4, 0, 2}), x);
      h->RmsNorm(x, weight, 1e-3F, x);
      h->Gate(Activation::kSilu, gate, x);
      h->AddBias(weight, x);
      h->LayerNorm(x, weight, gate.row(1), 1e-3F, x);
      h->Gate(Activation::kGeluShare, x, x);
      h->Gate(Activation::kSigmoid, gate, x);
      h->Gate(Activation::kSigmoid, h.Put({-1, 200, 2}, 1), x);
      return h.Get(x);
    });
  }
}

TEST_P(RowsTest, ChoosesTheLikeliestExperts) {
  const struct {
    int experts, per_row;
  } shapes[] = {{1, 1}, {5, 5}, {256, 8}, {601, 40}};
  for (const auto [experts, per_row] : shapes) {
    SCOPED_TRACE(experts);
    // Rounding makes many ties, and zeros of both signs.
    Values logits = RandomFloats(3 * experts, experts, 40);
    for (float& logit : logits) logit = std::round(logit) / 16;
    Check(1e-6, [&](Harness& h) {
      const Routes routes = {h.Put(std::vector<Route>(3 * per_row)), 3,
                             per_row};
      h->ChooseRoutes(h.Put(logits, experts), routes);
      Values chosen;
      for (const Route& route : h.Get(routes.data, routes.size())) {
        chosen.push_back(static_cast<float>(route.expert) / experts);
        chosen.push_back(route.weight);
      }
      return chosen;
    });
  }
}

TEST_P(RowsTest, RoutesStayValidUnderNan) {
  Harness h = Card();
  const Routes routes = {h.Put(std::vector<Route>(4, {-1, 0})), 2, 2};
  h->ChooseRoutes(h.Put({0, 1, -NAN, 0, NAN, NAN, NAN, NAN}, 4), routes);
  for (const Route& route : h.Get(routes.data, 4)) {
    EXPECT_TRUE(route.expert >= 0 && route.expert < 4);
    EXPECT_TRUE(std::isnan(route.weight));
  }
}

}  // namespace
}  // namespace motley
