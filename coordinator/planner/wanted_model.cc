#include "coordinator/planner/wanted_model.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "model/architectures/encoder_search.h"
#include "model/architectures/encoder_spec.h"

namespace motley {
namespace {

constexpr int kDefaultMinImageTokens = 8;
// A screen of 1920x1080 is not shrunk. The work grows with the square of this.
constexpr int kDefaultMaxImageTokens = 2048;
// Qwen's own processor goes no further.
constexpr int kMostImageTokens = 16384;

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

// As in llama.cpp, a number below 1 asks for the default.
ImageRules RulesFor(const PlanOptions& options, int cell_pixels,
                    std::vector<std::string>& notices) {
  const auto given = [](std::optional<int> tokens, int otherwise) {
    return tokens > 0 ? *tokens : otherwise;
  };
  const int least = given(options.image_min_tokens, kDefaultMinImageTokens);
  const int most =
      given(options.image_max_tokens, std::max(least, kDefaultMaxImageTokens));
  const int max_tokens = std::min(most, kMostImageTokens);
  const int min_tokens = std::min(least, max_tokens);
  if (max_tokens < most || min_tokens < options.image_min_tokens) {
    notices.push_back(absl::StrFormat(
        "Images get %d to %d tokens. --image-max-tokens can be at most %d, "
        "and --image-min-tokens no more than --image-max-tokens.",
        min_tokens, max_tokens, kMostImageTokens));
  }
  return {cell_pixels, min_tokens, max_tokens};
}

absl::StatusOr<ImageRules> AddEncoder(const GgufFile& file,
                                      const PlanOptions& options,
                                      ModelSpec& model,
                                      std::vector<std::string>& notices) {
  if (options.encoder_path == "") {
    return absl::InvalidArgumentError(
        "Images are turned off. Start the server without --no-mmproj.");
  }
  const std::string path =
      options.encoder_path.value_or(options.stored_encoder);
  const absl::StatusOr<FoundEncoder> found =
      path.empty() ? FindEncoder(file, model) : OpenEncoder(path, model);
  if (!found.ok()) {
    const std::string reason =
        absl::StrCat("Images cannot be read: ", found.status().message());
    if (!path.empty() || !absl::IsNotFound(found.status())) {
      notices.push_back(reason);
    }
    return absl::InvalidArgumentError(reason);
  }
  const ImageRules rules =
      RulesFor(options, found->spec.cell_pixels(), notices);
  model.encoder = NeedsOf(found->spec, rules.max_tokens);
  model.encoder->path = found->file.path();
  model.encoder->min_tokens = rules.min_tokens;
  return rules;
}

}  // namespace

absl::StatusOr<ModelSpec> ReadWantedModel(const GgufFile& file,
                                          const PlanOptions& options,
                                          std::vector<std::string>& notices,
                                          absl::StatusOr<ImageRules>* images) {
  ASSIGN_OR_RETURN(ModelSpec model, ReadModelSpec(file, options.rotary));
  AddDrafter(file, options.drafting, model, notices);
  model.SetCacheTypes(options.cache);
  absl::StatusOr<ImageRules> rules = AddEncoder(file, options, model, notices);
  if (images != nullptr) *images = std::move(rules);
  return model;
}

}  // namespace motley
