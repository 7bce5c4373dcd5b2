#ifndef MOTLEY_MODEL_TOKENIZER_SPECIAL_TOKENS_H_
#define MOTLEY_MODEL_TOKENIZER_SPECIAL_TOKENS_H_

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "model/tokenizer/vocabulary.h"

namespace motley {

// A trie of the tokens that are cut out of text before any merging: control
// and user-defined ones.
class SpecialTokens {
 public:
  // Longer ones are never matched, which bounds the work per byte of text.
  static constexpr size_t kMaxBytes = 256;

  struct Match {
    int32_t token = kNoToken;
    size_t bytes = 0;
  };

  // Does not keep `vocabulary`.
  explicit SpecialTokens(const Vocabulary& vocabulary);

  // The longest that `text` begins with. A control token counts only if it
  // lies within the first `markup_bytes`.
  Match LongestPrefix(absl::string_view text, size_t markup_bytes) const;

 private:
  struct Node {
    int32_t token = kNoToken;
    bool is_control = false;
  };

  std::bitset<256> first_bytes_;
  std::vector<Node> nodes_;  // The root is first.
  absl::flat_hash_map<std::pair<size_t, char>, size_t> children_;
};

}  // namespace motley

#endif  // MOTLEY_MODEL_TOKENIZER_SPECIAL_TOKENS_H_
