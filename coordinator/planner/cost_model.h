// How long work takes on a device. docs/planning.md has the figures that the
// efficiencies come from.

#ifndef MOTLEY_COORDINATOR_PLANNER_COST_MODEL_H_
#define MOTLEY_COORDINATOR_PLANNER_COST_MODEL_H_

#include <array>
#include <cstdint>

#include "absl/types/span.h"
#include "coordinator/planner/devices.h"
#include "topology/topology.h"

namespace motley {

// What a step waits for.
enum class Cause : uint8_t { kMemory, kArithmetic, kLaunches, kLinks, kHosts };
inline constexpr int kCauses = 5;

// Seconds, by their cause.
struct Time {
  Time() = default;
  Time(Cause cause, double value) { seconds[static_cast<int>(cause)] = value; }

  double total() const {
    double sum = 0;
    for (const double part : seconds) sum += part;
    return sum;
  }
  Time& operator+=(const Time& other) {
    for (int c = 0; c < kCauses; ++c) seconds[c] += other.seconds[c];
    return *this;
  }
  friend Time operator*(Time time, double factor) {
    for (double& part : time.seconds) part *= factor;
    return time;
  }
  friend Time operator+(Time a, const Time& b) { return a += b; }
  friend Time operator-(Time a, const Time& b) { return a += b * -1; }
  // Of two things that happen at once.
  friend Time Longer(const Time& a, const Time& b) {
    return a.total() >= b.total() ? a : b;
  }

  std::array<double, kCauses> seconds = {};
};

// What a part of a model asks of a device.
struct Effort {
  // Of all its matrices, of which one row uses the part `used`.
  double bytes = 0;
  double quantised_weights = 0;
  double byte_code_weights = 0;  // Those of them with 8-bit codes.
  double float_weights = 0;
  double used = 1;
  // For each sequence, and then for each row.
  double state_bytes = 0;
  double loose_ops = 0;  // Outside products: norms, gates, a recurrence.
  // The same, for each token of context.
  double cache_bytes = 0;
  double attention_ops = 0;
  int launches = 0;  // Kernels on a card; parallel loops on a CPU.
};

struct StepShape {
  int sequences = 1;
  int rows = 1;
  int context = 0;
};

// What motley's kernels get out of a device. Rates are per second.
struct Pace {
  RateOrigin origin = RateOrigin::kGuessed;
  double bytes = 0;
  double unpacked_weights = 0;
  double quantised_ops = 0;
  double expert_ops = 0;      // Their rows are gathered and scattered.
  double byte_code_cost = 1;  // As in DeviceRates.
  double float_ops = 0;
  double attention_ops = 0;
  double loose_ops = 0;
  // Of each matrix in a long step, since its last tile is not full.
  double idle_rows = 0;
  double link_bytes = 0;  // To and from its machine's memory.
  double launch_seconds = 0;
  // What a half layer's two rounds of products take to reach the bandwidth, and
  // to end. Shorter reads lose no more than their own time.
  double ramp_seconds = 0;
  double step_seconds = 0;  // To be handed a step, and to hand it on.
};

Pace CardPace(const Device& card);
// It has the part `alone` of its memory's bandwidth to itself.
Pace CpuPace(const Device& cpu, int threads, double alone);

Time TimeOf(const Effort& effort, const Pace& pace, const StepShape& shape);

// What carries data among some devices.
struct Link {
  Time TimeOf(int rounds, double bytes) const {
    return {Cause::kLinks, rounds * round_seconds + bytes / bytes_per_second};
  }

  double round_seconds = 0;
  double bytes_per_second = 0;
};

Link LinkAmong(absl::Span<const Device* const> devices);

// The part of the routes that hit a cache of so many of a layer's experts.
double HitRate(int cached, int experts, int experts_per_row);

// What drafting with the model's own block does to the speed of decoding.
inline constexpr double kDraftingGain = 1.35;
inline constexpr double kSwapBytesPerSecond = 1e9;

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_COST_MODEL_H_
