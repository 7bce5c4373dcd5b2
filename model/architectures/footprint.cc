#include "model/architectures/footprint.h"

#include <algorithm>

namespace motley {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

template <typename... Sources>
int64_t WeightBytes(const Sources&... sources) {
  return (sources.bytes() + ...);
}

// A half layer's scratch is what its Forward() takes.

Footprint Measure(const AttentionSpec& a) {
  return {.weight_bytes = WeightBytes(a.query, a.key, a.value, a.output,
                                      a.query_bias, a.key_bias, a.value_bias,
                                      a.query_norm, a.key_norm, a.gate),
          .page_bytes = KvCacheOf(a).page_bytes(),
          .scratch_floats_per_row =
              2 * (a.query.rows() + a.key.rows()) + a.gate.rows(),
          .input_values_per_row = a.output.cols};
}

Footprint Measure(const DeltaNetSpec& d) {
  return {
      .weight_bytes = WeightBytes(d.qkv, d.gate, d.alpha, d.beta, d.output,
                                  d.conv, d.alpha_bias, d.decay_rate, d.norm),
      .state_bytes =
          kFloatBytes * ConvStateFloats(d) + kFloatBytes * MemoryFloats(d),
      .scratch_floats_per_row =
          int64_t{2} * (d.qkv.rows() + d.gate.rows() + d.value_heads),
      .input_values_per_row = d.output.cols};
}

Footprint Measure(const SwiGluSpec& s) {
  return {.weight_bytes = WeightBytes(s.gate, s.up, s.down),
          .scratch_floats_per_row = int64_t{2} * s.up.rows(),
          .input_values_per_row = s.down.cols};
}

Footprint Measure(const MoeSpec& m) {
  const Footprint routed = Measure(m.routed);
  const Footprint shared = m.shared ? Measure(*m.shared) : Footprint{};
  const int64_t floats_per_route = sizeof(Route) / sizeof(float) +
                                   routed.scratch_floats_per_row +
                                   m.routed.down.rows();
  return {.weight_bytes = WeightBytes(m.router, m.shared_gate) +
                          routed.weight_bytes + shared.weight_bytes,
          .scratch_floats_per_row = m.router.rows() + m.shared_gate.rows() +
                                    shared.scratch_floats_per_row +
                                    m.experts_per_row * floats_per_route,
          .input_values_per_row =
              std::max(m.experts_per_row * routed.input_values_per_row,
                       shared.input_values_per_row)};
}

}  // namespace

Footprint FootprintOf(const ModelSpec& model, Range layers) {
  Footprint total = {.input_values_per_row = model.width()};
  const auto add = [&](const auto& half_layer) {
    const Footprint part = Measure(half_layer);
    total.weight_bytes += part.weight_bytes;
    total.page_bytes += part.page_bytes;
    total.state_bytes += part.state_bytes;
    total.scratch_floats_per_row =
        std::max(total.scratch_floats_per_row, part.scratch_floats_per_row);
    total.input_values_per_row =
        std::max(total.input_values_per_row, part.input_values_per_row);
  };
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    const BlockSpec& block = model.blocks[layer];
    total.weight_bytes +=
        WeightBytes(block.mixer_norm, block.feed_forward_norm);
    std::visit(add, block.mixer);
    std::visit(add, block.feed_forward);
  }
  if (layers.end == model.layers()) {
    total.weight_bytes += WeightBytes(model.head_norm, model.head);
  }
  // The residual stream, its normed copy, and the rotary turns.
  total.scratch_floats_per_row +=
      2 * (model.width() + std::ssize(model.rotary));
  return total;
}

KvCache KvCacheOf(const AttentionSpec& attention) {
  return {.heads = attention.key.rows() / attention.head_size,
          .head_size = attention.head_size};
}

int ConvStateFloats(const DeltaNetSpec& net) {
  return (net.conv.cols - 1) * net.conv.rows();
}

int MemoryFloats(const DeltaNetSpec& net) {
  return net.value_heads * net.head_size * net.head_size;
}

}  // namespace motley
