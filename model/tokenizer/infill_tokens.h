#ifndef MOTLEY_MODEL_TOKENIZER_INFILL_TOKENS_H_
#define MOTLEY_MODEL_TOKENIZER_INFILL_TOKENS_H_

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "model/gguf/metadata.h"

namespace motley {

// The markup of a fill-in-the-middle prompt. Each comes before what it names.
struct InfillTokens {
  int32_t prefix = 0;
  int32_t suffix = 0;
  int32_t middle = 0;
  std::optional<int32_t> project;
  std::optional<int32_t> file;
};

// Takes each from the metadata, or else finds it among `spelled`, which is the
// file's list of tokens. Nothing unless the first three are there.
std::optional<InfillTokens> FindInfillTokens(
    const Metadata& metadata, absl::Span<const absl::string_view> spelled);

}  // namespace motley

#endif  // MOTLEY_MODEL_TOKENIZER_INFILL_TOKENS_H_
