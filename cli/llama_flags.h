// Lets a llama-server command line work unchanged.

#ifndef MOTLEY_CLI_LLAMA_FLAGS_H_
#define MOTLEY_CLI_LLAMA_FLAGS_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "coordinator/planner/plan_options.h"

namespace motley {

struct TranslatedFlags {
  std::vector<std::string> arguments;
  // For each flag that was dropped or reread.
  std::vector<std::string> notices;
};

// Gives flags such as -np, which a usual parser reads as -n -p, their long
// names, and reads --ctx_size as --ctx-size. Drops those that cannot change an
// answer and do not apply here. Reads -ot as --n-cpu-moe where it can.
absl::StatusOr<TranslatedFlags> TranslateLlamaFlags(
    absl::Span<const std::string> arguments);

// What to type in place of a command line that was meant for another program,
// such as `./main -m FILE`. Empty if it does not look like one.
absl::string_view AdviceOn(absl::Span<const std::string> arguments);

// Reads the value of -ngl: a number, "all" or -2, or "auto" or -1 for unset.
absl::StatusOr<std::optional<int>> ParseGpuLayers(absl::string_view text);

// Reads the value of -ts: "4,1", "14/22" or "0.5,0.5".
absl::StatusOr<std::vector<double>> ParseShares(absl::string_view text);

// For one of llama-server's other types, the nearest is taken, with a notice.
absl::StatusOr<TensorType> ParseCacheType(absl::string_view flag,
                                          absl::string_view text,
                                          std::vector<std::string>& notices);

// Reads --spec-type. Of a list, the model's own block comes before repeats.
absl::StatusOr<PlanOptions::Drafting> ParseDrafting(
    absl::string_view text, std::vector<std::string>& notices);

}  // namespace motley

#endif  // MOTLEY_CLI_LLAMA_FLAGS_H_
