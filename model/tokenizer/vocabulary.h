#ifndef MOTLEY_MODEL_TOKENIZER_VOCABULARY_H_
#define MOTLEY_MODEL_TOKENIZER_VOCABULARY_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "model/gguf/metadata.h"
#include "model/tokenizer/infill_tokens.h"
#include "model/tokenizer/token_type.h"

namespace motley {

inline constexpr int32_t kNoToken = -1;

// How a file writes the bytes of its normal tokens.
enum class Spelling : uint8_t {
  kByteLevel,      // Each byte as one printable character: a space is U+0120.
  kSentencePiece,  // As they are, but a space is U+2581.
};

// Appends the bytes that `spelled` stands for. Returns false, and appends
// nothing, if it has a character that stands for none.
bool AppendUnspelled(Spelling spelling, absl::string_view spelled,
                     std::string& bytes);

// The error for a tokenizer whose lists contradict each other.
absl::Status DamagedTokenizer(absl::string_view cause);

// A model's tokens, checked and decoded. It keeps nothing of the file.
class Vocabulary {
 public:
  static absl::StatusOr<Vocabulary> Load(const Metadata& metadata,
                                         Spelling spelling);

  // The index points into the object's own bytes, so it only moves.
  Vocabulary(Vocabulary&&) = default;
  Vocabulary& operator=(Vocabulary&&) = default;

  int size() const { return static_cast<int>(types_.size()); }
  TokenType type(int32_t token) const { return types_[token]; }
  bool IsControl(int32_t token) const {
    return type(token) == TokenType::kControl ||
           type(token) == TokenType::kUnknown;
  }
  absl::string_view Piece(int32_t token) const {
    return {bytes_.data() + offsets_[token],
            offsets_[token + 1] - offsets_[token]};
  }

  // The normal token for `bytes`, or kNoToken. Other types are never found,
  // which keeps merging from spelling a control token out of text.
  int32_t Find(absl::string_view bytes) const {
    const auto found = normal_tokens_.find(bytes);
    return found == normal_tokens_.end() ? kNoToken : found->second;
  }
  // A token for `byte` alone, or kNoToken.
  int32_t ForByte(char byte) const {
    return byte_tokens_[static_cast<uint8_t>(byte)];
  }
  // The token for what cannot be spelled, or kNoToken.
  int32_t unknown() const { return unknown_; }

  std::optional<int32_t> bos() const { return bos_; }
  std::optional<int32_t> eos() const { return eos_; }
  absl::Span<const int32_t> end_tokens() const { return end_tokens_; }
  std::optional<InfillTokens> infill_tokens() const { return infill_tokens_; }

 private:
  Vocabulary() = default;

  absl::Status ReadTypes(const Metadata& metadata, size_t count);
  absl::Status ReadRoles(const Metadata& metadata, Spelling spelling,
                         absl::Span<const absl::string_view> spelled);
  void Decode(Spelling spelling, absl::Span<const absl::string_view> spelled);

  std::vector<TokenType> types_;
  std::vector<char> bytes_;
  std::vector<size_t> offsets_;  // Into `bytes_`: [size() + 1].
  absl::flat_hash_map<absl::string_view, int32_t> normal_tokens_;
  std::array<int32_t, 256> byte_tokens_ = {};
  int32_t unknown_ = kNoToken;
  std::optional<int32_t> bos_;
  std::optional<int32_t> eos_;
  std::vector<int32_t> end_tokens_;
  std::optional<InfillTokens> infill_tokens_;
};

}  // namespace motley

#endif  // MOTLEY_MODEL_TOKENIZER_VOCABULARY_H_
