// Experts that a card borrows from hosts, and routes that go elsewhere.

#include <numeric>

#include "base/mapped_memory.h"
#include "kernels/card_memory.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/layout.h"
#include "tests/cuda/card_test.h"
#include "tests/support/status_matchers.h"

namespace motley {
namespace {

class FerryTest : public CardTest {};
MOTLEY_ON_EACH_CARD(FerryTest);

constexpr int kExperts = 3;
constexpr int kExpertRows = 21;

// A tensor as four hosts would have it, cut by rows and by columns.
struct Hosted {
  explicit Hosted(const WeightSource& whole)
      : weights{{whole.type, nullptr, kExperts, kExpertRows, whole.cols}} {
    const int cut = InfoOf(whole.type).block_weights;
    for (const Range rows : {Range{0, 18}, Range{18, kExpertRows}}) {
      for (const Range cols : {Range{0, cut}, Range{cut, whole.cols}}) {
        Add(whole, rows, cols);
      }
    }
  }

  void Add(const WeightSource& whole, Range rows, Range cols) {
    std::vector<std::byte> stored;
    for (int i = 0; i < kExperts * rows.size(); ++i) {
      const std::byte* row =
          whole.row(i / rows.size(), rows.begin + i % rows.size());
      stored.insert(stored.end(), row + BytesOf(whole.type, cols.begin),
                    row + BytesOf(whole.type, cols.end));
    }
    const int64_t bytes =
        cpu::PackedMatrixBytes(whole.type, rows.size(), cols.size());
    std::byte* packed =
        memory.emplace_back(MappedMemory::Anonymous(kExperts * bytes).value())
            .data();
    EXPECT_OK(
        MakeCpuBackend("auto", 1).value()->LoadToLend({whole.type,
                                                       stored.data(),
                                                       kExperts,
                                                       rows.size(),
                                                       cols.size(),
                                                       {{0, rows.size()}}},
                                                      packed));
    weights.slices.push_back({packed, bytes, rows, cols});
  }

  std::vector<MappedMemory> memory;
  HostedWeights weights;
};

TEST_P(FerryTest, BringsTheBytesThatLoadingWould) {
  for (const TypeInfo& type : AllTypes()) {
    SCOPED_TRACE(type.name);
    const int cols = RoundUp(288, type.block_weights);
    const Stored stored(type.type, kExperts, kExpertRows, cols);
    const Hosted hosted(stored.source);
    const int64_t bytes = CardMatrixBytes(type.type, kExpertRows, cols);

    Harness h = Card();
    const Weights loaded = h.Load(stored);
    const auto matrices = [&](const Weights& w, int first, int count) {
      return h.Get(w.data + first * bytes, count * bytes);
    };
    const auto room = [&] {
      Weights w = loaded;
      w.matrices = 2;
      w.data = h.Put(std::vector<std::byte>(2 * bytes));
      return w;
    };
    const auto ferry = h->MakeFerry(2 * hosted.weights.matrix_bytes()).value();
    ASSERT_TRUE(ferry->Pin(hosted.weights));

    // The second fetch must wait until the dock is free.
    const Weights first = room();
    const Weights second = room();
    ferry->Fetch(hosted.weights, {1, 3}, 1);
    ferry->Unload(1, first);
    ferry->Fetch(hosted.weights, {0, 2}, 1);
    ferry->Unload(1, second);
    ferry->Delivered();
    ferry->Delivered();
    EXPECT_TRUE(matrices(first, 0, 2) == matrices(loaded, 1, 2));
    EXPECT_TRUE(matrices(second, 0, 2) == matrices(loaded, 0, 2));

    ferry->Deliver(hosted.weights, 0, first, 1);
    while (!ferry->Delivered()) h.Finish();
    EXPECT_TRUE(matrices(first, 0, 1) == matrices(loaded, 1, 1));
    EXPECT_TRUE(matrices(first, 1, 1) == matrices(loaded, 0, 1));
  }
}

TEST_P(FerryTest, RoutesThatGoElsewhereAreCountedAndAddNothing) {
  const Stored up(TensorType::kQ4_K, 2, 32, 256);
  const Stored down(TensorType::kQ8_0, 2, 10, 32);
  for (const int rows : {3, 2 * kDecodeRows + 1}) {
    SCOPED_TRACE(rows);
    std::vector<std::vector<int32_t>> counts;
    Check(3e-2, [&](Harness& h) {
      const Routes routes = {h.Put(std::vector<Route>(rows * 2)), rows, 2};
      int32_t* uses = h.Put(std::vector<int32_t>(5, 1));
      const Matrix hidden = h.Blank(routes.size(), 32);
      const Matrix results = h.Blank(routes.size(), 10);
      const Matrix out = h.Put(Values(rows * 10, 1), 10);
      h->ChooseRoutes(h.Put(RandomFloats(rows * 5, 3, 2), 5), routes);
      h->PlaceRoutes(routes,
                     h.Put<int32_t>({kElsewhere, 1, kElsewhere, 0, kElsewhere}),
                     uses, routes);
      h->ExpertMatMul(h.Put(WholeInputs(rows * 256, 1), 256), routes,
                      {{h.Load(up), hidden}});
      h->ExpertMatMul(hidden, routes, {{h.Load(down), results}});
      h->AddRouted(results, routes, out);
      counts.push_back(h.Get(uses, 5));
      return h.Get(out);
    });
    EXPECT_EQ(counts.at(0), counts.at(1));
    EXPECT_EQ(std::reduce(counts[0].begin(), counts[0].end()), 5 + 2 * rows);
  }
}

}  // namespace
}  // namespace motley
