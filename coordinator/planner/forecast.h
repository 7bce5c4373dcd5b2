// How fast a plan is predicted to be, and what holds it back.

#ifndef MOTLEY_COORDINATOR_PLANNER_FORECAST_H_
#define MOTLEY_COORDINATOR_PLANNER_FORECAST_H_

#include <string>

#include "absl/strings/string_view.h"
#include "coordinator/planner/cost_model.h"
#include "coordinator/planner/plan_options.h"

namespace motley {

// The request that plans are timed by.
inline constexpr int kPromptTokens = 2048;
inline constexpr int kNewTokens = 256;

// What --optimize makes of the time for a prompt and for its answer.
struct Workload {
  double prefill_weight = 1;
  double decode_weight = 1;
  bool fills_slots = false;  // Otherwise there is one request.
};

Workload WorkloadOf(const PlanOptions& options);

// For one request of kPromptTokens and kNewTokens, without drafts.
struct Forecast {
  struct Phase {
    // Adds a stage's part.
    void Add(const Time& part, absl::string_view devices);
    double tokens_per_second() const { return tokens / time.total(); }
    // Such as "reading memory on cuda:0 (71% of the time)".
    std::string bottleneck() const;

    int tokens = 0;
    Time time;
    // The largest of the parts, for one cause.
    std::string worst;
    double worst_seconds = 0;
  };

  Time TimeFor(const Workload& workload) const {
    return prefill.time * workload.prefill_weight +
           decode.time * workload.decode_weight;
  }

  Phase prefill = {kPromptTokens};
  Phase decode = {kNewTokens};
  RateOrigin origin = RateOrigin::kMeasured;  // Of the least known device.
  bool on_cards = false;
};

// Such as "reading memory".
absl::string_view Describe(Cause cause);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_FORECAST_H_
