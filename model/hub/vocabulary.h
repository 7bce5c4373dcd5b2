// The tokens of a checkpoint, from either of the files that can define them.

#ifndef MOTLEY_MODEL_HUB_VOCABULARY_H_
#define MOTLEY_MODEL_HUB_VOCABULARY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "model/hub/json.h"
#include "model/tokenizer/token_type.h"

namespace motley::hub {

struct Token {
  std::string text;  // Empty if the id is not in use.
  TokenType kind = TokenType::kUnused;
  float score = 0;
};

struct Vocabulary {
  // GGUF's name for the pattern of a byte-level BPE. Empty for SentencePiece.
  std::string pre_tokenizer;
  std::vector<Token> tokens;        // One for each row of the embedding.
  std::vector<std::string> merges;  // "left right". Byte-level only.
  bool add_space_prefix = false;    // SentencePiece only.
  std::optional<bool> add_bos;
};

// Both make a vocabulary of `size` tokens, and leave naming the file to the
// caller. Unimplemented means a tokenizer that GGUF cannot describe to motley.
absl::StatusOr<Vocabulary> ParseTokenizerJson(const Json& json, int64_t size);
absl::StatusOr<Vocabulary> ParseSentencePiece(absl::string_view bytes,
                                              int64_t size);

// Enters one of the "added tokens": an object with `content` and `special`.
absl::Status AddToken(int64_t id, const Json& token, Vocabulary& vocabulary);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_VOCABULARY_H_
