#ifndef MOTLEY_MODEL_TOKENIZER_TEXT_ENCODER_H_
#define MOTLEY_MODEL_TOKENIZER_TEXT_ENCODER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "model/gguf/metadata.h"
#include "model/tokenizer/vocabulary.h"

namespace motley {

// Encodes the text that lies between special tokens. Any thread may call.
class TextEncoder {
 public:
  virtual ~TextEncoder() = default;

  // Appends to `tokens`. `vocabulary` must be the one given at load, and `text`
  // neither empty nor longer than PairMerger::kMaxTextBytes.
  virtual void Encode(const Vocabulary& vocabulary, absl::string_view text,
                      std::vector<int32_t>& tokens) const = 0;

  // Whether models of this kind expect a BOS, where their file does not say.
  virtual bool usually_wants_bos() const = 0;
};

// Byte-level BPE: cuts text into words, then merges each one's bytes in the
// order of the file's list.
absl::StatusOr<std::unique_ptr<TextEncoder>> LoadBytePairEncoder(
    const Metadata& metadata, const Vocabulary& vocabulary);

// SentencePiece's BPE: merges characters by the score of what they make, and
// spells what is left as bytes.
absl::StatusOr<std::unique_ptr<TextEncoder>> LoadSentencePieceEncoder(
    const Metadata& metadata, const Vocabulary& vocabulary);

}  // namespace motley

#endif  // MOTLEY_MODEL_TOKENIZER_TEXT_ENCODER_H_
