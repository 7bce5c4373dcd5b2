#include "model/architectures/footprint.h"

#include <algorithm>

#include "kernels/card_memory.h"
#include "kernels/scratch.h"

namespace motley {
namespace {

// Memory that is kept adds up, and memory that is used in turn is shared.
Footprint operator+(const Footprint& a, const Footprint& b) {
  return {.weight_bytes = a.weight_bytes + b.weight_bytes,
          .card_weight_bytes = a.card_weight_bytes + b.card_weight_bytes,
          .matrix_weights = std::max(a.matrix_weights, b.matrix_weights),
          .page_bytes = a.page_bytes + b.page_bytes,
          .state_bytes = a.state_bytes + b.state_bytes,
          .log_bytes = a.log_bytes + b.log_bytes,
          .scratch_floats_per_row =
              std::max(a.scratch_floats_per_row, b.scratch_floats_per_row),
          .input_values_per_row =
              std::max(a.input_values_per_row, b.input_values_per_row)};
}

// Of weights that go into products.
template <typename... Sources>
Footprint Matrices(const Sources&... sources) {
  return (Footprint{
              .weight_bytes = PackedBytesOf(sources.type, sources.cols) *
                              sources.rows() * sources.matrices,
              .card_weight_bytes = CardBlockBytes(
                  sources.matrices *
                  CardMatrixBytes(sources.type, sources.rows(), sources.cols)),
              .matrix_weights = int64_t{sources.rows()} * sources.cols,
              .input_values_per_row = sources.cols} +
          ...);
}

// Of weights that are loaded as floats.
template <typename... Sources>
Footprint Vectors(const Sources&... sources) {
  return (Footprint{.weight_bytes = sources.bytes(),
                    .card_weight_bytes = CardBlockBytes(
                        kFloatBytes * sources.rows() * sources.cols)} +
          ...);
}

Footprint State(StateSize size) {
  return {.state_bytes = kFloatBytes * size.floats,
          .log_bytes = kFloatBytes * size.floats_per_draft};
}

// A half layer's scratch is what its Forward() takes.

Footprint Measure(std::monostate /*nothing*/) { return {}; }

Footprint Measure(const AttentionSpec& a) {
  return Matrices(a.query, a.key, a.value, a.gate, a.output) +
         Vectors(a.query_bias, a.key_bias, a.value_bias, a.query_norm,
                 a.key_norm) +
         Footprint{.page_bytes = KvCacheOf(a).page_bytes(),
                   .scratch_floats_per_row =
                       2 * (a.query.rows() + a.key.rows()) + a.gate.rows()};
}

Footprint Measure(const DeltaNetSpec& d) {
  return Matrices(d.qkv, d.gate, d.alpha, d.beta, d.output) +
         Vectors(d.conv, d.alpha_bias, d.decay_rate, d.norm) +
         State(ConvStateSize(d)) + State(MemorySize(d)) +
         Footprint{.scratch_floats_per_row =
                       int64_t{2} *
                       (d.qkv.rows() + d.gate.rows() + d.value_heads)};
}

Footprint Measure(const SwiGluSpec& s) {
  return Matrices(s.gate, s.up, s.down) +
         Footprint{.scratch_floats_per_row = int64_t{2} * s.up.rows()};
}

Footprint Measure(const MoeSpec& m) {
  const Footprint routed = Measure(m.routed);
  const Footprint shared = m.shared ? Measure(*m.shared) : Footprint{};
  // Streaming takes a second copy of the routes.
  const int64_t floats_per_route = 2 * sizeof(Route) / sizeof(float) +
                                   routed.scratch_floats_per_row +
                                   m.routed.down.rows();
  return Matrices(m.router, m.shared_gate) + routed + shared +
         Footprint{
             .scratch_floats_per_row = m.router.rows() + m.shared_gate.rows() +
                                       shared.scratch_floats_per_row +
                                       m.experts_per_row * floats_per_route,
             .input_values_per_row =
                 int64_t{m.experts_per_row} * m.routed.down.cols};
}

Footprint Measure(const BlockSpec& block) {
  const auto measure = [](const auto& spec) { return Measure(spec); };
  return Vectors(block.mixer_norm, block.feed_forward_norm) +
         std::visit(measure, block.mixer) +
         std::visit(measure, block.feed_forward);
}

// A sequence's state is its last hidden vector.
Footprint Measure(const DrafterSpec& d) {
  const int width = d.projection.rows();
  Footprint total = Measure(d.block) + Matrices(d.projection) +
                    Vectors(d.embedding_norm, d.hidden_norm, d.head_norm) +
                    State({width});
  total.scratch_floats_per_row += int64_t{3} * width;  // The projection's ends.
  return total;
}

}  // namespace

Footprint FootprintOf(const ModelSpec& model, Range layers) {
  Footprint total;
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    total = total + Measure(model.blocks[layer]);
  }
  if (layers.end == model.layers()) {
    total = total + Vectors(model.head_norm) + Matrices(model.head);
    if (model.drafter) total = total + Measure(*model.drafter);
  }
  // The residual stream, its normed copy, and the rotary turns.
  total.scratch_floats_per_row +=
      2 * (model.width() + std::ssize(model.rotary));
  return total;
}

WorkBounds WorkBoundsOf(const ModelSpec& model, Range layers, int rows,
                        int head_rows) {
  const Footprint footprint = FootprintOf(model, layers);
  return {rows,
          head_rows,
          footprint.input_values_per_row,
          footprint.matrix_weights,
          layers.end == model.layers() ? model.vocabulary() : 0,
          model.width()};
}

int64_t ScratchFloats(const Footprint& footprint, int rows) {
  return footprint.scratch_floats_per_row * rows + Scratch::kSlackFloats;
}

KvCache KvCacheOf(const AttentionSpec& attention) {
  return {.heads = attention.key.rows() / attention.head_size,
          .head_size = attention.head_size,
          .types = attention.cache};
}

StateSize ConvStateSize(const DeltaNetSpec& net) {
  return {(net.conv.cols - 1) * net.conv.rows(), net.conv.rows()};
}

StateSize MemorySize(const DeltaNetSpec& net) {
  return {net.value_heads * net.head_size * net.head_size,
          2 * net.value_heads * DeltaChange::Floats(net.head_size)};
}

}  // namespace motley
