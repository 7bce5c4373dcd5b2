// Reads back what a plan says of its model.

#ifndef MOTLEY_MODEL_ARCHITECTURES_PLANNED_H_
#define MOTLEY_MODEL_ARCHITECTURES_PLANNED_H_

#include "absl/status/statusor.h"
#include "base/range.h"
#include "model/architectures/model_spec.h"
#include "model/architectures/share.h"
#include "motley/internal/plan.pb.h"

namespace motley {

inline Range RangeOf(const internal::Range& range) {
  return {range.begin(), range.end()};
}

Share ShareOf(const internal::StageMember& member);

// The model in `file` with the plan's settings, but without its encoder.
absl::StatusOr<ModelSpec> ReadPlannedModel(const GgufFile& file,
                                           const internal::Plan& plan);

}  // namespace motley

#endif  // MOTLEY_MODEL_ARCHITECTURES_PLANNED_H_
