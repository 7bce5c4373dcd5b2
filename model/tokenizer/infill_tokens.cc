#include "model/tokenizer/infill_tokens.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/str_cat.h"

namespace motley {

std::optional<InfillTokens> FindInfillTokens(
    const Metadata& metadata, absl::Span<const absl::string_view> spelled) {
  using Names = std::initializer_list<absl::string_view>;
  const auto find = [&](Names roles,
                        Names spellings) -> std::optional<int32_t> {
    for (const absl::string_view role : roles) {
      const int64_t id =
          metadata.Int(absl::StrCat("tokenizer.ggml.", role, "_token_id"))
              .value_or(-1);
      if (id >= 0 && id < std::ssize(spelled)) return static_cast<int32_t>(id);
    }
    const auto* found = std::ranges::find_first_of(spelled, spellings);
    if (found == spelled.end()) return std::nullopt;
    return static_cast<int32_t>(found - spelled.begin());
  };
  // As Qwen, SantaCoder, StarCoder, DeepSeek and Code Llama spell them.
  const auto prefix = find({"fim_pre", "prefix"},
                           {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>",
                            "<\uFF5Cfim\u2581begin\uFF5C>", "\u2581<PRE>"});
  if (!prefix) return std::nullopt;
  const auto suffix = find({"fim_suf", "suffix"},
                           {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>",
                            "<\uFF5Cfim\u2581hole\uFF5C>", "\u2581<SUF>"});
  const auto middle = find({"fim_mid", "middle"},
                           {"<|fim_middle|>", "<fim-middle>", "<fim_middle>",
                            "<\uFF5Cfim\u2581end\uFF5C>", "\u2581<MID>"});
  if (!suffix || !middle) return std::nullopt;
  return InfillTokens{
      .prefix = *prefix,
      .suffix = *suffix,
      .middle = *middle,
      .project = find({"fim_rep"}, {"<|repo_name|>", "<|fim_repo|>",
                                    "<fim-repo>", "<reponame>"}),
      .file = find({"fim_sep"}, {"<|file_sep|>"})};
}

}  // namespace motley
