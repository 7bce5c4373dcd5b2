// Each kind of half layer, fused on the card, against its primitives on the
// reference.

#include <cmath>
#include <functional>

#include "tests/cuda/card_test.h"
#include "worker/layers/layers.h"

namespace motley {
namespace {

using enum TensorType;

constexpr int kWidth = 256;
constexpr int kSlots = 3;
constexpr int kStepRows = 5;
constexpr int kPairs = 4;

class FusedTest : public CardTest {
 protected:
  using MakeBody = std::function<HalfLayer::Body(Harness&)>;

  static void CheckLayer(double tolerance, const MakeBody& make) {
    const Values together =
        Check(tolerance, [&](Harness& h) { return Run(h, make, kStepRows); });
    Harness card = Card();
    EXPECT_EQ(Run(card, make, 1), together);
  }

 private:
  // Returns what the layer adds to the rows of two sequences.
  static Values Run(Harness& h, const MakeBody& make, int step_rows) {
    const HalfLayer layer = {h.Put(RandomFloats(kWidth, 1)), make(h)};
    const Values before = RandomFloats(kStepRows * kWidth, 2, 0.1F);
    const Matrix stream = h.Put(before, kWidth);
    const Matrix turns =
        h.Put(RandomFloats(kStepRows * 2 * kPairs, 3), 2 * kPairs);
    const Matrix scratch = h.Blank(1, 1 << 15);
    const int32_t* page_tables = h.Put<int32_t>({1, 2, 0});
    InSteps(kStepRows, step_rows, [&](Range rows) {
      std::vector<SequenceRows> sequences;
      for (const auto& [all, slot] : {std::pair(Range{0, 3}, 2), {{3, 5}, 0}}) {
        const int begin = std::max(all.begin, rows.begin);
        const int end = std::min(all.end, rows.end);
        if (begin >= end) continue;
        sequences.push_back(
            {{begin - rows.begin, end - rows.begin}, slot, begin - all.begin});
      }
      const Batch batch = {h.Put(sequences), static_cast<int>(sequences.size()),
                           page_tables, 1};
      RunHalfLayer(h.backend(), {batch, turns.Rows(rows), 1e-3F}, layer,
                   stream.Rows(rows), stream.Rows(rows),
                   Scratch(absl::MakeSpan(scratch.data, scratch.cols)));
    });
    Values added = h.Get(stream);
    for (size_t i = 0; i < added.size(); ++i) added[i] -= before[i];
    return added;
  }
};
MOTLEY_ON_EACH_CARD(FusedTest);

// Weights that keep activations at about their size.
Weights Load(Harness& h, TensorType type, int rows, int cols,
             int matrices = 1) {
  const Values values =
      RandomFloats(int64_t{matrices} * rows * cols,
                   rows + cols + static_cast<int>(type), 3 / std::sqrt(cols));
  std::vector<std::byte> bytes(BytesOf(type, std::ssize(values)));
  Quantize(type, values, bytes.data());
  return h->LoadWeights({type, bytes.data(), matrices, rows, cols, {{0, rows}}})
      .value();
}

SwiGluLayer SwiGlu(Harness& h, TensorType down, int hidden, int matrices) {
  return {Load(h, kF16, hidden, kWidth, matrices),
          Load(h, kBF16, hidden, kWidth, matrices),
          Load(h, down, kWidth, hidden, matrices)};
}

TEST_P(FusedTest, Attention) {
  for (const bool extras : {false, true}) {
    SCOPED_TRACE(extras);
    CheckLayer(1e-3, [&](Harness& h) {
      constexpr int kSize = 12;
      AttentionLayer layer = {
          .pairing = extras ? Pairing::kHalves : Pairing::kAdjacent,
          .query = Load(h, kF32, 4 * kSize, kWidth),
          .key = Load(h, kF32, 2 * kSize, kWidth),
          .value = Load(h, kF16, 2 * kSize, kWidth),
          .output = Load(h, kF32, kWidth, 4 * kSize),
          .cache = {nullptr, 2, kSize}};
      layer.cache.pages = h.Put(
          std::vector(kSlots * layer.cache.page_bytes(), std::byte{0xff}));
      if (!extras) return layer;
      layer.gate = Load(h, kBF16, 4 * kSize, kWidth);
      layer.query_bias = h.Put(RandomFloats(4 * kSize, 4));
      layer.key_bias = h.Put(RandomFloats(2 * kSize, 5));
      layer.value_bias = h.Put(RandomFloats(2 * kSize, 6));
      layer.query_norm = h.Put(RandomFloats(kSize, 7, 2));
      layer.key_norm = h.Put(RandomFloats(kSize, 8, 2));
      return layer;
    });
  }
}

TEST_P(FusedTest, DeltaNet) {
  CheckLayer(1e-4, [](Harness& h) {
    constexpr int kSize = 24;
    constexpr int kChannels = (2 + 2 + 4) * kSize;
    return DeltaNetLayer{
        .key_heads = 2,
        .value_heads = 4,
        .head_size = kSize,
        .qkv = Load(h, kF16, kChannels, kWidth),
        .gate = Load(h, kF16, 4 * kSize, kWidth),
        .alpha = Load(h, kF32, 4, kWidth),
        .beta = Load(h, kBF16, 4, kWidth),
        .output = Load(h, kF16, kWidth, 4 * kSize),
        .taps = h.Put(RandomFloats(4 * kChannels, 4), kChannels),
        .alpha_bias = h.Put<float>({0, 1, -1, 0}),
        .decay_rate = h.Put<float>({-0.01F, -0.1F, -1, -0.5F}),
        .norm = h.Put(RandomFloats(kSize, 5)),
        .conv_states = h.Blank(kSlots, 3 * kChannels),
        .memories = h.Blank(kSlots, 4 * kSize * kSize)};
  });
}

TEST_P(FusedTest, Dense) {
  CheckLayer(1e-5, [](Harness& h) { return SwiGlu(h, kF32, 37, 1); });
  CheckLayer(0.02, [](Harness& h) {
    return SwiGluLayer{Load(h, kQ4_K, 96, kWidth), Load(h, kQ6_K, 96, kWidth),
                       Load(h, kQ8_0, kWidth, 96)};
  });
}

TEST_P(FusedTest, Experts) {
  const struct {
    TensorType down;
    int hidden, shared_hidden, per_row;
    double tolerance;
  } cases[] = {{kF32, 37, 0, 1, 1e-5},
               {kF32, 37, 21, 3, 1e-5},
               {kQ4_0, 32, 64, 2, 0.02}};
  for (const auto& c : cases) {
    SCOPED_TRACE(c.shared_hidden);
    CheckLayer(c.tolerance, [&](Harness& h) {
      MoeLayer layer = {.experts_per_row = c.per_row,
                        .router = Load(h, kF32, 4, kWidth),
                        .routed = SwiGlu(h, c.down, c.hidden, 4)};
      if (c.shared_hidden == 0) return layer;
      layer.shared_gate = Load(h, kF32, 1, kWidth);
      layer.shared = SwiGlu(h, c.down, c.shared_hidden, 1);
      return layer;
    });
  }
}

}  // namespace
}  // namespace motley
