// What each layer of a model takes of each member of a stage, in work and in
// memory. It is measured once, so that the search has only sums to do.

#ifndef MOTLEY_COORDINATOR_PLANNER_SURVEY_H_
#define MOTLEY_COORDINATOR_PLANNER_SURVEY_H_

#include <map>
#include <vector>

#include "coordinator/planner/cost_model.h"
#include "model/architectures/footprint.h"
#include "model/architectures/model_spec.h"

namespace motley {

struct LayerPart {
  Effort mixer;
  Effort dense;  // The feed-forward, or the router and the shared expert.
  Effort routed;
  // With its routed experts, and with only what borrowing them takes. The last
  // layer's include the head and the drafter.
  Footprint resident;
  Footprint hosted;
};

struct ModelPart {
  std::vector<LayerPart> layers;
  Effort head;
};

// Without the footprints.
LayerPart EffortsOf(const BlockSpec& block);
Effort EffortOfHead(const ModelSpec& model);

class Survey {
 public:
  // `model` must outlive it.
  explicit Survey(const ModelSpec& model);

  // One for each of a stage's weights. They live as long as the survey.
  const std::vector<ModelPart>& PartsOf(const std::vector<double>& weights);
  const ModelPart& whole() { return PartsOf({1}).front(); }

  // Of a cache with so many of a layer's experts.
  double HitRateOf(int cached) const { return hit_rates_[cached]; }

 private:
  const ModelSpec& model_;
  std::map<std::vector<double>, std::vector<ModelPart>> parts_;
  std::vector<double> hit_rates_;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_SURVEY_H_
