// Prompts that ask a model for what belongs between two texts.

#ifndef MOTLEY_COORDINATOR_API_INFILL_H_
#define MOTLEY_COORDINATOR_API_INFILL_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/tokenizer/tokenizer.h"

namespace motley {

// All of it stays text, even where it spells a control token.
struct Infill {
  struct File {
    std::string name;
    std::string text;
  };

  size_t bytes() const;

  std::string prefix;
  std::string line;  // Follows the prefix, and is never cut.
  std::string suffix;
  // The project's other files. Unset, the prompt mentions no project.
  std::optional<std::vector<File>> files;
};

// How much is kept of what lies nearest to the gap.
struct InfillWindow {
  int64_t near_tokens = 0;  // Three quarters are the prefix's.
  int64_t file_tokens = 0;
  int64_t prompt_tokens = 0;  // The files give way further to stay within it.
};

// Lays `infill` out as llama-server does; whole, if there is no `window`.
// FailedPrecondition if the vocabulary lacks the tokens for it.
absl::StatusOr<std::vector<int32_t>> LayOutInfill(
    const Infill& infill, const Tokenizer& tokenizer,
    std::optional<InfillWindow> window);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_INFILL_H_
