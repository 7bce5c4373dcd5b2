#include "model/architectures/planned.h"

#include "absl/strings/str_format.h"
#include "base/status.h"

namespace motley {

Share ShareOf(const internal::StageMember& member) {
  Share share = {.tokens = RangeOf(member.tokens()),
                 .ferrying = {member.experts_at_once(), member.dock_bytes()}};
  for (const internal::LayerShare& layer : member.layers()) {
    share.layers.push_back({RangeOf(layer.heads()), RangeOf(layer.hidden()),
                            RangeOf(layer.routed_hidden()),
                            layer.cached_experts(), layer.streamed()});
  }
  return share;
}

absl::StatusOr<ModelSpec> ReadPlannedModel(const GgufFile& file,
                                           const internal::Plan& plan) {
  // The plan has the pairs, scaled.
  ASSIGN_OR_RETURN(ModelSpec model, ReadModelSpec(file, {.scaling = "none"}));
  if (plan.width() != model.width() || plan.stages().empty() ||
      plan.rotary_size() != std::ssize(model.rotary) ||
      plan.stages().rbegin()->layers().end() != model.layers()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s has changed since the server started. Start it again.",
        plan.model_path()));
  }
  model.rotary.clear();
  for (const internal::RotaryPair& pair : plan.rotary()) {
    model.rotary.push_back({pair.frequency(), pair.axis(), pair.length()});
  }
  if (plan.drafting() == internal::Plan::MTP) {
    ASSIGN_OR_RETURN(model.drafter, ReadDrafter(file, model));
  }
  model.SetCacheTypes({static_cast<TensorType>(plan.key_type()),
                       static_cast<TensorType>(plan.value_type())});
  return model;
}

}  // namespace motley
