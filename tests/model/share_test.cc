#include "model/architectures/share.h"

#include <random>
#include <utility>

#include "gtest/gtest.h"

namespace motley {
namespace {

using Ranges = std::vector<Range>;

WeightSource Source(TensorType type, int rows, int cols, int matrices = 1) {
  static constexpr std::byte kNeverRead{};
  return {type, &kNeverRead, matrices, rows, cols, {{0, rows}}};
}

struct Shape {
  int heads, kv_heads, head_size, hidden;
  TensorType type = TensorType::kQ4_K;
};

// Layers of attention and experts.
ModelSpec ModelOf(const Shape& s, int layers) {
  const int q = s.heads * s.head_size;
  const WeightSource kv = Source(s.type, s.kv_heads * s.head_size, 256);
  const WeightSource up = Source(s.type, s.hidden, 256, 4);
  const BlockSpec block = {
      .mixer = AttentionSpec{.head_size = s.head_size,
                             .query = Source(s.type, q, 256),
                             .key = kv,
                             .value = kv,
                             .output = Source(s.type, 256, q)},
      .feed_forward =
          MoeSpec{.experts_per_row = 2,
                  .router = Source(TensorType::kF32, 4, 256),
                  .routed = {up, up, Source(s.type, 256, s.hidden, 4)}}};
  return {.embedding = Source(s.type, 1000, 256),
          .blocks = std::vector(layers, block),
          .head = Source(s.type, 1000, 256)};
}

Ranges Parts(const std::vector<Share>& shares, int layer,
             Range LayerShare::* part) {
  Ranges ranges;
  for (const Share& share : shares) ranges.push_back(share.layers[layer].*part);
  return ranges;
}

TEST(DivideTest, CutsHeadsWhereGroupsAndBlocksAllow) {
  const struct {
    const char* name;
    Shape shape;
    std::vector<double> weights;
    Ranges want;
  } cases[] = {
      {"a group each", {16, 2, 256, 512}, {1, 1}, {{0, 8}, {8, 16}}},
      {"uneven", {12, 6, 128, 512}, {3, 2, 1}, {{0, 6}, {6, 10}, {10, 12}}},
      {"more workers than groups",
       {16, 2, 256, 512},
       {4, 3, 1},
       {{0, 8}, {8, 14}, {14, 16}}},
      {"a block is four heads", {12, 6, 64, 512}, {2, 1}, {{0, 8}, {8, 12}}},
      {"a block is all heads", {4, 2, 64, 512}, {1, 2}, {{0, 0}, {0, 4}}},
  };
  for (const auto& c : cases) {
    const auto shares = Divide(ModelOf(c.shape, 1), {0, 1}, {c.weights});
    EXPECT_EQ(Parts(shares, 0, &LayerShare::heads), c.want) << c.name;
  }
}

TEST(DivideTest, HostsTakeEqualPartsOfEveryExpertInTheFirstLayers) {
  const auto shares = Divide(ModelOf({16, 2, 256, 512}, 4), {1, 3},
                             {{1}, /*expert_hosts=*/2, /*hosted_layers=*/2});
  EXPECT_EQ(Parts(shares, 0, &LayerShare::routed_hidden),
            (Ranges{{}, {0, 256}, {256, 512}}));
  EXPECT_EQ(Parts(shares, 1, &LayerShare::routed_hidden),
            (Ranges{{0, 512}, {}, {}}));
  EXPECT_EQ(Parts(shares, 0, &LayerShare::heads), (Ranges{{0, 16}, {}, {}}));
  EXPECT_EQ(RoleOf(shares, 0).shared_layers, 1);
}

// An expert is two blocks wide, so no one layer can be cut in three.
TEST(DivideTest, MemoryFollowsTheWeightsOverAllLayers) {
  const ModelSpec model = ModelOf({16, 2, 256, 512}, 30);
  const auto shares = Divide(model, {0, 30}, {{3, 2, 1}});
  for (int m = 0; m < 3; ++m) {
    int hidden = 0;
    for (const LayerShare& layer : shares[m].layers)
      hidden += layer.routed_hidden.size();
    EXPECT_EQ(hidden, 30 * 512 * (3 - m) / 6);
  }
}

TEST(DivideTest, RandomSharesCoverEachLayerOnceInWholeBlocks) {
  std::mt19937 random;
  const auto from_1_to = [&](int most) {
    return 1 + static_cast<int>(random() % most);
  };
  for (int round = 0; round < 300; ++round) {
    SCOPED_TRACE(round);
    Shape s = {.kv_heads = from_1_to(8),
               .head_size = 32 << (from_1_to(4) - 1),
               .hidden = 256 * from_1_to(9),
               .type = round % 2 == 0 ? TensorType::kQ4_K : TensorType::kQ8_0};
    s.heads = s.kv_heads * from_1_to(8);
    const int block = InfoOf(s.type).block_weights;
    if (s.heads * s.head_size % block != 0) continue;
    Division division = {.expert_hosts = from_1_to(3) - 1, .hosted_layers = 2};
    for (int m = from_1_to(9); m > 0; --m)
      division.weights.push_back(from_1_to(20));
    const ModelSpec model = ModelOf(s, 5);
    const std::vector<Share> shares = Divide(model, {0, 5}, division);

    const auto expect_cover = [&](const Ranges& ranges, int total,
                                  int cols_each) {
      int end = 0;
      for (const Range& range : ranges) {
        if (range.size() == 0) continue;
        EXPECT_EQ(range.begin, std::exchange(end, range.end));
        EXPECT_EQ(range.size() * cols_each % block, 0);
      }
      EXPECT_EQ(end, total);
    };
    const int group = s.heads / s.kv_heads;
    for (int layer = 0; layer < 5; ++layer) {
      const Ranges heads = Parts(shares, layer, &LayerShare::heads);
      expect_cover(heads, s.heads, s.head_size);
      expect_cover(Parts(shares, layer, &LayerShare::routed_hidden), s.hidden,
                   1);
      for (const Range& h : heads) {
        EXPECT_TRUE(h.size() == 0 || h.begin / group == (h.end - 1) / group ||
                    (h.begin % group == 0 && h.end % group == 0));
      }
    }
    int tokens = 0;
    for (const Share& share : shares)
      tokens += TakeShare(model, {0, 5}, share).head.rows();
    EXPECT_EQ(tokens, 1000);
  }
}

}  // namespace
}  // namespace motley
