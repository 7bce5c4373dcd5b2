#ifndef MOTLEY_MODEL_TOKENIZER_TOKENIZER_H_
#define MOTLEY_MODEL_TOKENIZER_TOKENIZER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "model/gguf/metadata.h"
#include "model/tokenizer/infill_tokens.h"
#include "model/tokenizer/prompt_text.h"

namespace motley {

// Converts between text and a model's token ids. It keeps nothing of the file
// that it came from. Any thread may call.
class Tokenizer {
 public:
  // Errors leave naming the file to the caller.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Load(
      const Metadata& metadata);

  virtual ~Tokenizer() = default;

  // Adds no BOS. Takes any bytes, and time in proportion to their number. A
  // control token is recognised only if it lies wholly outside `text.literal`.
  virtual std::vector<int32_t> Encode(const PromptText& text) const = 0;

  // The bytes that `token` stands for, which may be part of a character.
  // Control tokens give their spelling. `token` must be below size().
  virtual absl::string_view Piece(int32_t token) const = 0;

  virtual int size() const = 0;
  // Control tokens are markup for the model, and are left out of answers.
  virtual bool IsControl(int32_t token) const = 0;
  // The tokens that end an answer.
  virtual absl::Span<const int32_t> end_tokens() const = 0;
  virtual std::optional<int32_t> bos() const = 0;
  virtual std::optional<int32_t> eos() const = 0;
  // Whether the model expects every prompt to begin with bos().
  virtual bool wants_bos() const = 0;
  // Whether it expects a text that it embeds to end with eos().
  virtual bool wants_eos() const = 0;
  // Nothing unless the model can fill in the middle.
  virtual std::optional<InfillTokens> infill_tokens() const = 0;
};

}  // namespace motley

#endif  // MOTLEY_MODEL_TOKENIZER_TOKENIZER_H_
