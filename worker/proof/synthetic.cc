#include "worker/proof/synthetic.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "base/units.h"
#include "kernels/quant/quantize.h"
#include "kernels/quant/rescale.h"

namespace motley::proof {
namespace {

using enum TensorType;

WeightSource SourceOf(TensorType type, const std::vector<std::byte>& bytes,
                      int rows, int cols, int matrices) {
  return {type, bytes.data(), matrices, rows, cols, {{0, rows}}};
}

int RoutingColumn(const ModelShape& shape, int index) {
  return index * (shape.width / shape.feed_forward.experts);
}

}  // namespace

// The standard fixes the generator's output, but not that of its distributions.
float Synthetic::Uniform() {
  return static_cast<float>(random_() >> 8) * 0x1p-23F - 1;
}

std::vector<int> Synthetic::Shuffled(int count) {
  std::vector<int> order(count);
  for (int i = 0; i < count; ++i) {
    order[i] = i;
    std::swap(order[i], order[random_() % (i + 1)]);
  }
  return order;
}

std::vector<float> Synthetic::Floats(int64_t count, float deviation,
                                     float mean) {
  std::vector<float> values(count);
  for (float& value : values) {
    value = mean + std::numbers::sqrt3_v<float> * deviation * Uniform();
  }
  return values;
}

std::vector<Route> Synthetic::RandomRoutes(int rows, int experts, int per_row) {
  std::vector<Route> routes;
  for (int row = 0; row < rows; ++row) {
    const std::vector<int> order = Shuffled(experts);
    for (int i = 0; i < per_row; ++i) {
      routes.push_back({order[i], 1 / static_cast<float>(per_row)});
    }
  }
  return routes;
}

// Writes blocks of random bits whose weights are about as large as `values`.
void Synthetic::Imitate(TensorType type, absl::Span<const float> values,
                        std::byte* out) {
  const auto length = [](absl::Span<const float> x) {
    return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 1e-20F));
  };
  const TypeInfo& info = InfoOf(type);
  std::vector<float> weights(info.block_weights);
  for (; !values.empty(); values.remove_prefix(weights.size())) {
    std::generate_n(out, info.block_bytes,
                    [&] { return static_cast<std::byte>(random_()); });
    Rescale(type, 1, out);
    Dequantize(type, out, weights);
    Rescale(type, length(values.first(weights.size())) / length(weights), out);
    out += info.block_bytes;
  }
}

WeightSource Synthetic::RandomWeights(TensorType type, int rows, int cols,
                                      int matrices) {
  // Quantising is slow, so only some runs are new, and the rest repeat them.
  constexpr int kRun = 256;
  constexpr int64_t kNewRuns = 64;
  const int64_t runs = DivideRoundingUp(int64_t{matrices} * rows * cols, kRun);
  const int64_t new_runs = std::min(runs, kNewRuns);
  std::vector<float> values =
      Floats(new_runs * kRun, 1 / std::sqrt(static_cast<float>(cols)));
  // Groups differ in size, or taking a neighbour's scale would go unnoticed.
  float size = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (i % 16 == 0) size = 1 + 0.75F * Uniform();
    values[i] *= size;
  }

  const int64_t run_bytes = BytesOf(type, kRun);
  std::vector<std::byte>& bytes = tensors_.emplace_back(runs * run_bytes);
  if (CanQuantize(type)) {
    Quantize(type, values, bytes.data());
  } else {
    Imitate(type, values, bytes.data());
  }
  for (int64_t run = new_runs; run < runs; ++run) {
    std::copy_n(&bytes[random_() % kNewRuns * run_bytes], run_bytes,
                &bytes[run * run_bytes]);
  }
  return SourceOf(type, bytes, rows, cols, matrices);
}

WeightSource Synthetic::Keep(absl::Span<const float> values, int cols) {
  const auto* first = reinterpret_cast<const std::byte*>(values.data());
  return SourceOf(kF32,
                  tensors_.emplace_back(first, first + SizeInBytes(values)),
                  static_cast<int>(values.size()) / cols, cols, 1);
}

WeightSource Synthetic::Vector(int size, float mean) {
  return Keep(Floats(size, 0.25F, mean), size);
}

// Weights whose product is added to the stream.
WeightSource Synthetic::Output(const ModelShape& shape, TensorType type,
                               int cols, int matrices) {
  WeightSource source = RandomWeights(type, shape.width, cols, matrices);
  for (int m = 0; m < matrices; ++m) {
    for (int i = 0; i < shape.feed_forward.experts; ++i) {
      const std::byte* row = source.row(m, RoutingColumn(shape, i));
      // In every type, zero bytes are zero weights.
      std::fill_n(&tensors_.back()[row - source.data], source.row_bytes(),
                  std::byte{0});
    }
  }
  return source;
}

std::vector<float> Synthetic::Stream(const ModelShape& shape, int rows) {
  const int experts = shape.feed_forward.experts;
  std::vector<float> stream = Floats(int64_t{rows} * shape.width);
  for (int row = 0; row < rows; ++row) {
    const std::vector<int> ranks = Shuffled(experts);
    for (int i = 0; i < experts; ++i) {
      stream[row * shape.width + RoutingColumn(shape, i)] =
          4 * static_cast<float>(ranks[i]) / static_cast<float>(experts) - 2;
    }
  }
  return stream;
}

AttentionSpec Synthetic::Attention(const ModelShape& shape) {
  const int size = shape.attention.head_size;
  const int queries = shape.attention.heads * size;
  const int keys = shape.attention.kv_heads * size;
  AttentionSpec spec = {
      .head_size = size,
      .pairing = shape.hybrid() ? Pairing::kHalves : Pairing::kAdjacent,
      .query = RandomWeights(shape.type, queries, shape.width),
      .key = RandomWeights(shape.type, keys, shape.width),
      .value = RandomWeights(shape.fine_type, keys, shape.width),
      .output = Output(shape, shape.type, queries)};
  if (shape.hybrid()) {
    spec.query_norm = Vector(size, 1);
    spec.key_norm = Vector(size, 1);
    spec.gate = RandomWeights(shape.type, queries, shape.width);
  } else {
    spec.query_bias = Vector(queries, 0);
    spec.key_bias = Vector(keys, 0);
    spec.value_bias = Vector(keys, 0);
  }
  return spec;
}

DeltaNetSpec Synthetic::DeltaNet(const ModelShape& shape) {
  constexpr int kTaps = 4;
  const auto [key_heads, heads, size] = shape.delta;
  const int channels = (2 * key_heads + heads) * size;
  // Keys resemble queries. Where the two are nearly orthogonal, a head's output
  // is mostly rounding, which its norm then blows up.
  const int keys = key_heads * size;
  WeightSource qkv = RandomWeights(shape.fine_type, channels, shape.width);
  qkv.row_ranges = {{0, keys}, {0, keys}, {2 * keys, channels}};
  return {.key_heads = key_heads,
          .value_heads = heads,
          .head_size = size,
          .qkv = qkv,
          .gate = RandomWeights(shape.type, heads * size, shape.width),
          .alpha = RandomWeights(shape.type, heads, shape.width),
          .beta = RandomWeights(shape.type, heads, shape.width),
          .output = Output(shape, shape.type, heads * size),
          .conv = Keep(Floats(channels * kTaps, 0.25F, 0.4F), kTaps),
          // The memory lasts for about ten tokens.
          .alpha_bias = Vector(heads, -2.5F),
          .decay_rate = Vector(heads, -1),
          .norm = Vector(size, 1)};
}

SwiGluSpec Synthetic::SwiGlu(const ModelShape& shape, int matrices) {
  const int hidden = shape.feed_forward.hidden;
  return {.gate = RandomWeights(shape.type, hidden, shape.width, matrices),
          .up = RandomWeights(shape.type, hidden, shape.width, matrices),
          .down = Output(shape, shape.fine_type, hidden, matrices)};
}

MoeSpec Synthetic::Moe(const ModelShape& shape, const WeightSource& norm) {
  const int experts = shape.feed_forward.experts;
  std::vector<float> scales(shape.width);
  Dequantize(norm.type, norm.data, scales);
  std::vector<float> router(scales.size() * experts);
  const std::vector<int> order = Shuffled(experts);
  for (int expert = 0; expert < experts; ++expert) {
    const int column = RoutingColumn(shape, order[expert]);
    router[expert * shape.width + column] = 1 / scales[column];
  }
  return {.experts_per_row = shape.feed_forward.experts_per_row,
          .router = Keep(router, shape.width),
          .routed = SwiGlu(shape, experts),
          .shared = SwiGlu(shape, 1),
          .shared_gate = RandomWeights(kF32, 1, shape.width)};
}

BlockSpec Synthetic::Block(const ModelShape& shape, int layer) {
  BlockSpec block = {.mixer_norm = Vector(shape.width, 1),
                     .feed_forward_norm = Vector(shape.width, 1)};
  if (shape.hybrid() && layer % 2 == 0) {
    block.mixer = DeltaNet(shape);
  } else {
    block.mixer = Attention(shape);
  }
  if (shape.feed_forward.experts > 0) {
    block.feed_forward = Moe(shape, block.feed_forward_norm);
  } else {
    block.feed_forward = SwiGlu(shape, 1);
  }
  return block;
}

ModelSpec Synthetic::Model(const ModelShape& shape, int layers) {
  ModelSpec model = {
      .norm_epsilon = kNormEpsilon,
      .rotary = RotaryOf(shape),
      .embedding = Keep(Stream(shape, shape.vocabulary), shape.width),
      .head_norm = Vector(shape.width, 1),
      .head = RandomWeights(shape.fine_type, shape.vocabulary, shape.width)};
  for (int layer = 0; layer < layers; ++layer) {
    model.blocks.push_back(Block(shape, layer));
  }
  return model;
}

std::vector<RotaryPair> RotaryOf(const ModelShape& shape) {
  const int count = shape.attention.rotary_pairs;
  std::vector<RotaryPair> pairs(count);
  for (int j = 0; j < count; ++j) {
    pairs[j] = {static_cast<float>(std::pow(1e4, -1.0 * j / count)), j % 3};
  }
  return pairs;
}

}  // namespace motley::proof
