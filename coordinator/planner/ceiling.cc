#include "coordinator/planner/ceiling.h"

#include <algorithm>
#include <limits>
#include <map>
#include <string>

#include "coordinator/planner/survey.h"
#include "model/architectures/planned.h"

namespace motley {
namespace {

// Seconds, by a card's UUID. The CPUs' is empty.
using DeviceSeconds = std::map<std::string, double>;

std::optional<DeviceRates> MeasuredRates(const Topology& topology,
                                         const std::string& uuid) {
  if (!uuid.empty()) {
    const Gpu* gpu = topology.FindGpu(uuid);
    if (gpu == nullptr || gpu->rates.origin != RateOrigin::kMeasured) return {};
    return gpu->rates;
  }
  DeviceRates all;
  for (const NumaNode& node : topology.nodes) {
    if (node.cores.empty()) continue;
    if (node.rates.origin != RateOrigin::kMeasured) return {};
    all.bytes_per_second += node.rates.bytes_per_second;
    all.fp32_ops_per_second += node.rates.fp32_ops_per_second;
    all.int8_ops_per_second += node.rates.int8_ops_per_second;
  }
  return all;
}

Pace FlawlessPace(const DeviceRates& rates) {
  constexpr double kFree = std::numeric_limits<double>::infinity();
  const double floats =
      std::max({rates.fp32_ops_per_second, rates.fp16_ops_per_second,
                rates.tensor_ops_per_second});
  const double codes = std::max(floats, rates.int8_ops_per_second);
  return {.bytes = rates.bytes_per_second,
          .unpacked_weights = kFree,
          .quantised_ops = codes,
          .expert_ops = codes,
          .float_ops = floats,
          .attention_ops = floats,
          .loose_ops = kFree};
}

double SecondsOf(const ModelSpec& own, Range layers, const Pace& pace,
                 StepShape shape) {
  Time time;
  for (int l = layers.begin; l < layers.end; ++l) {
    const LayerPart part = EffortsOf(own.blocks[l]);
    for (const Effort& effort : {part.mixer, part.dense, part.routed}) {
      time += TimeOf(effort, pace, shape);
    }
  }
  if (layers.end == own.layers()) {
    time += TimeOf(EffortOfHead(own), pace, {shape.sequences, shape.sequences});
  }
  return time.total();
}

double Longest(const DeviceSeconds& seconds) {
  double longest = 0;
  for (const auto& [device, each] : seconds) longest = std::max(longest, each);
  return longest;
}

}  // namespace

std::optional<double> CeilingOf(const ModelSpec& model,
                                const internal::Plan& plan,
                                const Topology& topology, StepShape shape) {
  if (plan.drafting() != internal::Plan::NONE) return {};
  DeviceSeconds in_all;
  double in_turn = 0;
  for (const internal::Stage& stage : plan.stages()) {
    const Range layers = RangeOf(stage.layers());
    DeviceSeconds in_stage;
    for (const internal::StageMember& member : stage.members()) {
      const Share share = ShareOf(member);
      const std::string& uuid =
          plan.workers(member.worker()).cuda().card().uuid();
      const std::optional<DeviceRates> rates = MeasuredRates(topology, uuid);
      if (!rates || share.borrows()) return {};
      const double seconds = SecondsOf(TakeShare(model, layers, share), layers,
                                       FlawlessPace(*rates), shape);
      in_stage[uuid] += seconds;
      in_all[uuid] += seconds;
    }
    in_turn += Longest(in_stage);
  }
  // Stages can overlap unless there is only one token to compute.
  return shape.rows / (shape.rows == 1 ? in_turn : Longest(in_all));
}

}  // namespace motley
