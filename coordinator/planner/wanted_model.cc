#include "coordinator/planner/wanted_model.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace motley {
namespace {

void AddDrafter(const GgufFile& file, PlanOptions::Drafting drafting,
                ModelSpec& model, std::vector<std::string>& notices) {
  using enum PlanOptions::Drafting;
  if (drafting != kAuto && drafting != kMtp) return;
  absl::StatusOr<DrafterSpec> drafter = ReadDrafter(file, model);
  if (drafter.ok()) {
    model.drafter = *std::move(drafter);
  } else if (drafting == kMtp || !absl::IsNotFound(drafter.status())) {
    notices.push_back(absl::StrCat(
        "Drafting is off: ", absl::StripSuffix(drafter.status().message(), "."),
        ". --spec-type ngram drafts without that block."));
  }
}

}  // namespace

absl::StatusOr<ModelSpec> ReadWantedModel(const GgufFile& file,
                                          const PlanOptions& options,
                                          std::vector<std::string>& notices) {
  ASSIGN_OR_RETURN(ModelSpec model, ReadModelSpec(file, options.rotary));
  AddDrafter(file, options.drafting, model, notices);
  model.SetCacheTypes(options.cache);
  return model;
}

}  // namespace motley
