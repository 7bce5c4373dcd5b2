#include "coordinator/planner/survey.h"

#include <initializer_list>
#include <variant>

#include "model/architectures/share.h"

namespace motley {
namespace {

constexpr int kLaunchesPerHalfLayer = 4;
// Each value that enters or leaves a product is normed, rounded or gated.
constexpr double kLooseOpsPerValue = 8;
// The delta rule decays, reads, corrects and reads again.
constexpr double kOpsPerStateValue = 8;

Effort Products(std::initializer_list<const WeightSource*> matrices) {
  Effort effort = {.launches = kLaunchesPerHalfLayer};
  for (const WeightSource* w : matrices) {
    effort.bytes += static_cast<double>(w->bytes());
    const int bits = InfoOf(w->type).code_bits;
    const double weights =
        static_cast<double>(w->rows()) * w->cols * w->matrices;
    (bits > 0 ? effort.quantised_weights : effort.float_weights) += weights;
    if (bits == 8) effort.byte_code_weights += weights;
    effort.loose_ops += kLooseOpsPerValue * (w->rows() + w->cols);
  }
  return effort;
}

void Measure(std::monostate /*nothing*/, LayerPart& /*part*/) {}

void Measure(const AttentionSpec& a, LayerPart& part) {
  part.mixer = Products({&a.query, &a.key, &a.value, &a.gate, &a.output});
  part.mixer.cache_bytes =
      static_cast<double>(KvCacheOf(a).page_bytes()) / kPageTokens;
  part.mixer.attention_ops = 4.0 * a.query.rows();
}

void Measure(const DeltaNetSpec& d, LayerPart& part) {
  part.mixer = Products({&d.qkv, &d.gate, &d.alpha, &d.beta, &d.output});
  const double values = MemorySize(d).floats + ConvStateSize(d).floats;
  part.mixer.state_bytes = 2 * sizeof(float) * values;
  part.mixer.loose_ops += kOpsPerStateValue * values;
}

void Measure(const SwiGluSpec& s, LayerPart& part) {
  part.dense = Products({&s.gate, &s.up, &s.down});
}

void Measure(const MoeSpec& m, LayerPart& part) {
  part.dense = m.shared ? Products({&m.router, &m.shared_gate, &m.shared->gate,
                                    &m.shared->up, &m.shared->down})
                        : Products({&m.router});
  if (m.experts_per_row == 0) return;
  part.routed = Products({&m.routed.gate, &m.routed.up, &m.routed.down});
  part.routed.used = static_cast<double>(m.experts_per_row) / m.router.rows();
  part.routed.loose_ops *= m.experts_per_row;
  part.routed.launches = 0;
}

ModelPart PartOf(const ModelSpec& model, Share share) {
  const Range all = {0, model.layers()};
  const ModelSpec own = TakeShare(model, all, share);
  ModelPart part = {std::vector<LayerPart>(all.end), EffortOfHead(own)};
  for (int l = 0; l < all.end; ++l) {
    part.layers[l] = EffortsOf(own.blocks[l]);
    part.layers[l].resident = FootprintOf(own, {l, l + 1});
  }
  if (model.experts() == 0) return part;

  for (LayerShare& layer : share.layers) layer.streamed = true;
  const ModelSpec borrowing = TakeShare(model, all, share);
  for (int l = 0; l < all.end; ++l) {
    part.layers[l].hosted = FootprintOf(borrowing, {l, l + 1});
  }
  return part;
}

}  // namespace

LayerPart EffortsOf(const BlockSpec& block) {
  LayerPart part;
  const auto measure = [&](const auto& spec) { Measure(spec, part); };
  std::visit(measure, block.mixer);
  std::visit(measure, block.feed_forward);
  return part;
}

Effort EffortOfHead(const ModelSpec& model) { return Products({&model.head}); }

Survey::Survey(const ModelSpec& model) : model_(model) {
  const auto* moe = std::get_if<MoeSpec>(&model.blocks.front().feed_forward);
  for (int cached = 0; moe != nullptr && cached <= model.experts(); ++cached) {
    hit_rates_.push_back(
        HitRate(cached, model.experts(), moe->experts_per_row));
  }
}

const std::vector<ModelPart>& Survey::PartsOf(
    const std::vector<double>& weights) {
  std::vector<ModelPart>& parts = parts_[weights];
  if (!parts.empty()) return parts;
  for (const Share& share : Divide(model_, {0, model_.layers()}, {weights})) {
    parts.push_back(PartOf(model_, share));
  }
  return parts;
}

}  // namespace motley
