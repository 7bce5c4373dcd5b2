#ifndef MOTLEY_COORDINATOR_PLANNER_WANTED_MODEL_H_
#define MOTLEY_COORDINATOR_PLANNER_WANTED_MODEL_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/planner/plan_options.h"
#include "model/architectures/model_spec.h"
#include "model/images/image.h"

namespace motley {

// The model in `file` with the cache, the drafter and the encoder that the
// options ask for. A part that cannot be had is left out, with a notice.
// `images` gets what the encoder takes, or a refusal that says why there is
// none.
absl::StatusOr<ModelSpec> ReadWantedModel(
    const GgufFile& file, const PlanOptions& options,
    std::vector<std::string>& notices,
    absl::StatusOr<ImageRules>* images = nullptr);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_WANTED_MODEL_H_
