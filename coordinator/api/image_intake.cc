#include "coordinator/api/image_intake.h"

#include <utility>

#include "base/status.h"
#include "model/images/decode.h"
#include "model/images/fit.h"

namespace motley {
namespace {

void Append(const PromptText& text, const Tokenizer& tokenizer,
            std::vector<int32_t>& prompt) {
  const std::vector<int32_t> tokens = tokenizer.Encode(text);
  prompt.insert(prompt.end(), tokens.begin(), tokens.end());
}

// The model never sees it, so any token does for a vocabulary without one.
int32_t PadToken(const Tokenizer& tokenizer) {
  const std::vector<int32_t> pad =
      tokenizer.Encode(PromptText::Markup(kImagePad));
  return pad.size() == 1 ? pad.front() : 0;
}

absl::StatusOr<Image> DecodeAndFit(const Attachments::File& file,
                                   const ImageRules& rules, Allowance& decoders,
                                   Wanted wanted) {
  ASSIGN_OR_RETURN(const Allowance::Loan decoder, decoders.Borrow(1, wanted));
  const absl::StatusOr<Image> whole = DecodeImage(file.bytes);
  RETURN_IF_ERROR(WithContext(whole.status(), file.name));
  return FitImage(*whole, rules);
}

}  // namespace

absl::StatusOr<std::vector<ImagePlace>> LayOutImages(
    const Attachments::Cut& cut, const ImageRules& rules,
    const Tokenizer& tokenizer, std::vector<int32_t>& prompt) {
  const int32_t pad = PadToken(tokenizer);
  std::vector<ImagePlace> places;
  for (const Attachments::File* file : cut.files) {
    const absl::StatusOr<int> tokens = CountImageTokens(file->bytes, rules);
    RETURN_IF_ERROR(WithContext(tokens.status(), file->name));
    Append(PromptText::Markup(kImageStart), tokenizer, prompt);
    places.push_back({file, std::ssize(prompt), *tokens});
    prompt.insert(prompt.end(), *tokens, pad);
    Append(PromptText::Markup(kImageEnd), tokenizer, prompt);
    Append(cut.texts[places.size()], tokenizer, prompt);
  }
  return places;
}

absl::Status ImageIntake::Encode(absl::Span<const ImagePlace> places,
                                 const ImageRules& rules, Engine& engine,
                                 Wanted wanted, Request& request) {
  const int64_t token_bytes =
      int64_t{3} * rules.cell_pixels * rules.cell_pixels +
      int64_t{sizeof(float)} * engine.info().width;
  int64_t bytes = 0;
  for (const ImagePlace& place : places) bytes += place.tokens * token_bytes;
  ASSIGN_OR_RETURN(request.image_memory, scaled_bytes_.Borrow(bytes, wanted));
  for (const ImagePlace& place : places) {
    ASSIGN_OR_RETURN(const Image image,
                     DecodeAndFit(*place.file, rules, decoders_, wanted));
    ASSIGN_OR_RETURN(auto encoded, engine.EncodeImage(image, wanted));
    request.images.push_back(
        {static_cast<int>(place.first_token), std::move(encoded)});
  }
  return absl::OkStatus();
}

}  // namespace motley
