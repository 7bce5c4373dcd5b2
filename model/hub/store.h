// The folder where pulled models are kept.

#ifndef MOTLEY_MODEL_HUB_STORE_H_
#define MOTLEY_MODEL_HUB_STORE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace motley {

// Turns what a user typed for MODEL into the path of a GGUF file, without using
// the network. An existing path wins; OWNER/NAME[:QUANT] is looked up in the
// store. NotFound says what is missing and how to get it.
absl::StatusOr<std::string> FindModel(absl::string_view model);

}  // namespace motley

#endif  // MOTLEY_MODEL_HUB_STORE_H_
