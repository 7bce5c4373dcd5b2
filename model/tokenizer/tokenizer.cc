#include "model/tokenizer/tokenizer.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "model/gguf/printable.h"
#include "model/tokenizer/pair_merger.h"
#include "model/tokenizer/special_tokens.h"
#include "model/tokenizer/text_encoder.h"
#include "model/tokenizer/vocabulary.h"

namespace motley {
namespace {

class GgufTokenizer : public Tokenizer {
 public:
  GgufTokenizer(Vocabulary vocabulary, std::unique_ptr<TextEncoder> encoder,
                bool wants_bos, bool wants_eos)
      : vocabulary_(std::move(vocabulary)),
        special_tokens_(vocabulary_),
        encoder_(std::move(encoder)),
        wants_bos_(wants_bos),
        wants_eos_(wants_eos) {}

  std::vector<int32_t> Encode(const PromptText& text) const override {
    const absl::string_view bytes = text.bytes;
    std::vector<int32_t> tokens;
    auto literal = text.literal.begin();  // The first that ends after `at`.
    size_t plain_begin = 0;
    for (size_t at = 0; at < bytes.size();) {
      while (literal != text.literal.end() && literal->end <= at) ++literal;
      const size_t markup_end = literal == text.literal.end()
                                    ? bytes.size()
                                    : std::max(literal->begin, at);
      const SpecialTokens::Match special =
          special_tokens_.LongestPrefix(bytes.substr(at), markup_end - at);
      if (special.token == kNoToken) {
        ++at;
        continue;
      }
      EncodePlain(bytes.substr(plain_begin, at - plain_begin), tokens);
      tokens.push_back(special.token);
      plain_begin = at += special.bytes;
    }
    EncodePlain(bytes.substr(plain_begin), tokens);
    return tokens;
  }

  absl::string_view Piece(int32_t token) const override {
    return vocabulary_.Piece(token);
  }
  int size() const override { return vocabulary_.size(); }
  bool IsControl(int32_t token) const override {
    return vocabulary_.IsControl(token);
  }
  absl::Span<const int32_t> end_tokens() const override {
    return vocabulary_.end_tokens();
  }
  std::optional<int32_t> bos() const override { return vocabulary_.bos(); }
  std::optional<int32_t> eos() const override { return vocabulary_.eos(); }
  bool wants_bos() const override { return wants_bos_ && bos().has_value(); }
  bool wants_eos() const override { return wants_eos_ && eos().has_value(); }
  std::optional<InfillTokens> infill_tokens() const override {
    return vocabulary_.infill_tokens();
  }

 private:
  void EncodePlain(absl::string_view text, std::vector<int32_t>& tokens) const {
    while (!text.empty()) {
      const absl::string_view part = text.substr(0, PairMerger::kMaxTextBytes);
      encoder_->Encode(vocabulary_, part, tokens);
      text.remove_prefix(part.size());
    }
  }

  Vocabulary vocabulary_;
  SpecialTokens special_tokens_;
  std::unique_ptr<TextEncoder> encoder_;
  bool wants_bos_;
  bool wants_eos_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Load(
    const Metadata& metadata) {
  ASSIGN_OR_RETURN(const absl::string_view kind,
                   metadata.String("tokenizer.ggml.model", ""));
  if (kind.empty()) {
    return absl::InvalidArgumentError(
        "the file has no tokenizer (tokenizer.ggml.model is missing). Pass a "
        "language model, not a projector or an adapter.");
  }
  const bool byte_level = kind == "gpt2";
  if (!byte_level && kind != "llama") {
    return absl::UnimplementedError(absl::StrFormat(
        "the tokenizer \"%s\" (tokenizer.ggml.model) is not supported. Use a "
        "model with gpt2 (byte-level BPE) or llama (SentencePiece).",
        Printable(kind)));
  }
  ASSIGN_OR_RETURN(
      Vocabulary vocabulary,
      Vocabulary::Load(metadata, byte_level ? Spelling::kByteLevel
                                            : Spelling::kSentencePiece));
  ASSIGN_OR_RETURN(std::unique_ptr<TextEncoder> encoder,
                   byte_level ? LoadBytePairEncoder(metadata, vocabulary)
                              : LoadSentencePieceEncoder(metadata, vocabulary));
  ASSIGN_OR_RETURN(const int64_t wants_bos,
                   metadata.Int("tokenizer.ggml.add_bos_token",
                                encoder->usually_wants_bos() ? 1 : 0));
  const bool wants_eos =
      metadata.Int("tokenizer.ggml.add_eos_token").value_or(0) != 0;
  return std::make_unique<GgufTokenizer>(
      std::move(vocabulary), std::move(encoder), wants_bos != 0, wants_eos);
}

}  // namespace motley
