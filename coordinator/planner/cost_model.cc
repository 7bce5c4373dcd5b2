#include "coordinator/planner/cost_model.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace motley {
namespace {

// What a worker on several NUMA nodes gets of their bandwidth.
constexpr double kAcrossNodes = 0.6;

constexpr double kCoreCopyBytesPerSecond = 5e9;
constexpr Link kGigabitEthernet = {300e-6, 115e6};
constexpr double kHostRoundSeconds = 30e-6;
constexpr double kNvLinkRoundSeconds = 12e-6;

double Power(double base, int exponent) {
  double result = 1;
  for (; exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  return result;
}

// To unpack a weight and to use it once, by the kind of inner loop.
double InstructionsPerWeight(const DeviceRates& rates) {
  if (rates.int8_ops_per_second > 0) return 1;
  return rates.fp16_ops_per_second > rates.fp32_ops_per_second ? 2 : 3.4;
}

// 0 unless both are cards that NVLink joins.
double NvLinkRate(const Device& a, const Device& b) {
  if (!a.is_card() || !b.is_card()) return 0;
  const Topology& topology = a.offer->topology;
  const Gpu* first = topology.FindGpu(a.card->uuid());
  const Gpu* second = topology.FindGpu(b.card->uuid());
  if (first == nullptr || second == nullptr || first == second) return 0;
  const GpuLink& link =
      topology.LinkBetween(static_cast<int>(first - topology.gpus.data()),
                           static_cast<int>(second - topology.gpus.data()));
  return link.kind == LinkKind::kNvLink ? link.bytes_per_second : 0;
}

}  // namespace

Pace CardPace(const Device& card) {
  const DeviceRates& rates = card.rates;
  const double fp32 = rates.fp32_ops_per_second;
  const double tensor = rates.tensor_ops_per_second;
  const double float_ops = std::max(0.6 * fp32, 0.5 * tensor);
  const double quantised_ops =
      std::max({float_ops, 0.5 * rates.fp16_ops_per_second,
                0.4 * rates.int8_ops_per_second});
  return {.origin = rates.origin,
          .bytes = 0.78 * rates.bytes_per_second,
          .unpacked_weights = 0.6 * (fp32 / 2) / InstructionsPerWeight(rates),
          .quantised_ops = quantised_ops,
          .expert_ops = 1 / (1 / quantised_ops + 1 / fp32),
          .float_ops = float_ops,
          .attention_ops = std::max(0.3 * fp32, 0.2 * tensor),
          .loose_ops = 0.1 * fp32,
          .idle_rows = 8,
          .link_bytes = card.link_bytes_per_second,
          .launch_seconds = 6e-6,
          .ramp_seconds = 14e-6,
          .step_seconds = 50e-6};
}

Pace CpuPace(const Device& cpu, int threads, double alone) {
  absl::Span<const NumaNode> nodes = cpu.offer->topology.nodes;
  if (cpu.nodes.size() > 0) {
    nodes = nodes.subspan(cpu.nodes.begin, cpu.nodes.size());
  }
  double cores = 0;
  double bytes = 0;
  double fp32 = 0;
  double int8 = 0;
  for (const NumaNode& node : nodes) {
    cores += static_cast<double>(node.cores.size());
    bytes += node.rates.bytes_per_second;
    fp32 += node.rates.fp32_ops_per_second;
    int8 += node.rates.int8_ops_per_second;
  }
  if (nodes.size() > 1) bytes *= kAcrossNodes;
  const int usable = std::min(threads, cpu.offer->machine.cores);
  const double busy = std::min<double>(cores, usable);
  fp32 *= busy / cores;
  int8 *= busy / cores;
  const DeviceRates& first = nodes.front().rates;
  // The probe times motley's own products, so it has their losses already.
  const double share = first.origin == RateOrigin::kMeasured ? 1 : 0.85;
  return {.origin = first.origin,
          .bytes = share * std::min(alone * bytes,
                                    busy * nodes.front().core_bytes_per_second),
          .unpacked_weights = int8 / 2,
          .quantised_ops = int8,
          .expert_ops = int8,
          .byte_code_cost = first.byte_code_cost,
          .float_ops = fp32,
          .attention_ops = 0.7 * fp32,
          .loose_ops = 0.4 * fp32,
          .link_bytes = kCoreCopyBytesPerSecond,
          .launch_seconds = 3e-6 + 0.25e-6 * busy,
          .step_seconds = 50e-6};
}

Time TimeOf(const Effort& effort, const Pace& pace, const StepShape& shape) {
  double memory = 0;
  double arithmetic = 0;
  const auto add_longer = [&](double reading, double computing) {
    (reading >= computing ? memory : arithmetic) +=
        std::max(reading, computing);
  };
  const bool routed = effort.used < 1;
  const double touched = 1 - Power(1 - effort.used, shape.rows);
  const double rows = shape.rows * effort.used +
                      (shape.rows > kDecodeRows ? touched * pace.idle_rows : 0);
  const double codes = effort.quantised_weights +
                       (pace.byte_code_cost - 1) * effort.byte_code_weights;
  const double row_seconds =
      2 * (codes / (routed ? pace.expert_ops : pace.quantised_ops) +
           effort.float_weights / pace.float_ops);
  const double weights_seconds = touched * effort.bytes / pace.bytes;
  add_longer(weights_seconds,
             touched * effort.quantised_weights / pace.unpacked_weights +
                 rows * row_seconds);
  add_longer(
      shape.sequences *
          (effort.state_bytes + shape.context * effort.cache_bytes) /
          pace.bytes,
      shape.rows * (effort.loose_ops / pace.loose_ops +
                    shape.context * effort.attention_ops / pace.attention_ops));
  const double starting = effort.launches * pace.launch_seconds +
                          std::min(weights_seconds, pace.ramp_seconds);
  return Time(Cause::kMemory, memory) + Time(Cause::kArithmetic, arithmetic) +
         Time(Cause::kLaunches, starting);
}

Link LinkAmong(absl::Span<const Device* const> devices) {
  Link host = {kHostRoundSeconds, std::numeric_limits<double>::max()};
  Link direct = {kNvLinkRoundSeconds, host.bytes_per_second};
  for (const Device* device : devices) {
    if (device->machine != devices.front()->machine) return kGigabitEthernet;
    host.bytes_per_second = std::min(
        host.bytes_per_second, device->is_card() ? device->link_bytes_per_second
                                                 : kCoreCopyBytesPerSecond);
  }
  for (size_t a = 0; a < devices.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      direct.bytes_per_second = std::min(direct.bytes_per_second,
                                         NvLinkRate(*devices[a], *devices[b]));
    }
  }
  return devices.size() > 1 && direct.bytes_per_second > 0 ? direct : host;
}

double HitRate(int cached, int experts, int experts_per_row) {
  if (cached == experts) return 1;
  // A cache that holds little more than one row's experts is always churning.
  return std::min(std::pow(static_cast<double>(cached) / experts, 0.2),
                  static_cast<double>(cached) / (cached + experts_per_row));
}

}  // namespace motley
