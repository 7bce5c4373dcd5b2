#include "coordinator/api/image_intake.h"

#include <openssl/sha.h>

#include <utility>

#include "base/status.h"
#include "model/images/decode.h"
#include "model/images/fit.h"

namespace motley {
namespace {

// How the models that take images write one. The pad is repeated for each cell.
constexpr char kImageStart[] = "<|vision_start|>";
constexpr char kImagePad[] = "<|image_pad|>";
constexpr char kImageEnd[] = "<|vision_end|>";

constexpr int64_t kMaxSmallRequestBytes = 128 * kMiB;
constexpr size_t kRememberedFiles = 1 << 16;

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
  const int64_t token_bytes = int64_t{sizeof(float)} * engine.info().width;
  int64_t bytes = 0;
  for (const ImagePlace& place : places) bytes += place.tokens * token_bytes;
  Allowance& memory = bytes <= kMaxSmallRequestBytes ? small_request_bytes_
                                                     : large_request_bytes_;
  ASSIGN_OR_RETURN(request.image_memory, memory.Borrow(bytes, wanted));

  // All that are known come first, or each that is encoded could push the next
  // out of the engine's cache.
  std::vector<Digest> digests;
  std::vector<PromptImage> images;
  for (const ImagePlace& place : places) {
    const std::string& file = place.file->bytes;
    SHA256(reinterpret_cast<const uint8_t*>(file.data()), file.size(),
           digests.emplace_back().data());
    images.push_back(
        {static_cast<int>(place.first_token), Recall(digests.back(), engine)});
  }
  for (size_t i = 0; i < images.size(); ++i) {
    if (images[i].image != nullptr) continue;
    ASSIGN_OR_RETURN(images[i].image,
                     EncodeFile(places[i], rules, engine, wanted));
    Remember(digests[i], images[i].image->id);
  }
  request.images = std::move(images);
  return absl::OkStatus();
}

std::shared_ptr<const EncodedImage> ImageIntake::Recall(const Digest& file,
                                                        Engine& engine) {
  const absl::MutexLock lock(&mutex_);
  const auto found = ids_.find(file);
  return found == ids_.end() ? nullptr : engine.RecallImage(found->second);
}

void ImageIntake::Remember(const Digest& file, int32_t id) {
  const absl::MutexLock lock(&mutex_);
  if (ids_.insert_or_assign(file, id).second) oldest_first_.push_back(file);
  if (oldest_first_.size() <= kRememberedFiles) return;
  ids_.erase(oldest_first_.front());
  oldest_first_.pop_front();
}

absl::StatusOr<std::shared_ptr<const EncodedImage>> ImageIntake::EncodeFile(
    const ImagePlace& place, const ImageRules& rules, Engine& engine,
    Wanted wanted) {
  const int64_t cell_bytes = int64_t{3} * rules.cell_pixels * rules.cell_pixels;
  ASSIGN_OR_RETURN(const Allowance::Loan pixels,
                   pixel_bytes_.Borrow(place.tokens * cell_bytes, wanted));
  ASSIGN_OR_RETURN(const Image image,
                   DecodeAndFit(*place.file, rules, decoders_, wanted));
  return engine.EncodeImage(image, wanted);
}

}  // namespace motley
