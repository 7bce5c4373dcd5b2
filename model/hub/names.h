// The names of models, and of the GGUF files that hold them.

#ifndef MOTLEY_MODEL_HUB_NAMES_H_
#define MOTLEY_MODEL_HUB_NAMES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace motley::hub {

// Its parts are safe to use in a path or a URL.
struct ModelName {
  std::string repository;  // OWNER/NAME.
  std::string quant;       // In upper case. Empty if none was asked for.
};

absl::StatusOr<ModelName> ParseModelName(absl::string_view text);

// Orders quants as a default choice: Q4_K_M, then the nearest to it.
bool IsBetterQuant(absl::string_view a, absl::string_view b);

// False if the name shows that motley cannot compute with the file's types.
bool MayRun(absl::string_view quant);

// One model among a repository's GGUF files.
struct GgufChoice {
  // Such as "Q4_K_M" or "UD-Q2_K_XL"; for a file that names no quant, its own
  // name. Valid as ModelName::quant.
  std::string quant;
  std::vector<std::string> paths;  // The parts, in order.
};

// Sorts a repository's files into models, one for each quant, the best default
// first. Image encoders and split models that lack a part are left out.
std::vector<GgufChoice> GgufChoices(const std::vector<std::string>& paths);

// The image encoder among `paths` that suits the model at `model_path`: the
// nearest in or above its folder, and of those F16, then BF16, F32 and Q8_0.
// Empty if there is none.
std::string EncoderChoice(const std::vector<std::string>& paths,
                          absl::string_view model_path);

// What follows the last slash.
absl::string_view BaseName(absl::string_view path);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_NAMES_H_
