#include "coordinator/engine/image_queue.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/units.h"

namespace motley {
namespace {

constexpr int kRememberedIds = 1 << 16;
constexpr int kMostImageFaults = 3;  // That one image may cause.
// How far the encoder gets ahead of the steps before it is their turn.
constexpr absl::Duration kTurn = absl::Milliseconds(200);

absl::Status CheckFinite(const EncodedImage& image) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (std::ranges::all_of(image.embeddings, is_finite)) return absl::OkStatus();
  return absl::InternalError(
      "The image encoder gave NaN or infinity. Its file may be damaged; "
      "download it again.");
}

}  // namespace

ImageQueue::ImageQueue(Device& device, ImageRules rules, int width,
                       int cache_tokens)
    : device_(device),
      rules_(rules),
      width_(width),
      cache_(std::min(int64_t{sizeof(float)} * width * cache_tokens, kGiB),
             kRememberedIds) {}

absl::StatusOr<std::shared_ptr<const EncodedImage>> ImageQueue::Encode(
    const Image& image, Wanted wanted) {
  RETURN_IF_ERROR(Check(image));
  const ImageCache::Key key = ImageCache::KeyOf(image);
  const absl::MutexLock lock(&mutex_);
  if (auto known = cache_.Find(key)) return known;

  const auto place = line_.insert(line_.end(), &image);
  const absl::Cleanup leave = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    line_.erase(place);
  };
  const auto is_first = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return place == line_.begin();
  };
  RETURN_IF_ERROR(AwaitWhileWanted(mutex_, is_first, wanted));
  if (auto known = cache_.Find(key)) return known;

  mutex_.Unlock();
  absl::StatusOr<EncodedImage> encoded = ComputeThroughFaults(image, wanted);
  mutex_.Lock();
  RETURN_IF_ERROR(encoded.status());
  return cache_.Add(key, *std::move(encoded));
}

std::shared_ptr<const EncodedImage> ImageQueue::Recall(int32_t id) {
  const absl::MutexLock lock(&mutex_);
  return cache_.Find(id);
}

// To the worker a bad image would be a fault that restarts them all.
absl::Status ImageQueue::Check(const Image& image) const {
  const int cell = rules_.cell_pixels;
  const int64_t pixels = int64_t{image.width} * image.height;
  if (image.width > 0 && image.width % cell == 0 && image.height > 0 &&
      image.height % cell == 0 && pixels / cell / cell <= rules_.max_tokens &&
      std::ssize(image.rgb) == 3 * pixels) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "An image of %dx%d pixels has not been fitted to the encoder.",
      image.width, image.height));
}

absl::StatusOr<EncodedImage> ImageQueue::ComputeThroughFaults(
    const Image& image, Wanted wanted) {
  absl::StatusOr<EncodedImage> encoded;
  for (int faults = 0; faults < kMostImageFaults;) {
    encoded = Compute(image, wanted);
    if (encoded.ok()) {
      RETURN_IF_ERROR(CheckFinite(*encoded));
      return encoded;
    }
    if (absl::IsAborted(encoded.status())) continue;
    if (!absl::IsInternal(encoded.status())) return encoded;
    ++faults;
  }
  return WithContext(encoded.status(),
                     "The encoder failed at this image several times, so it "
                     "was given up");
}

absl::StatusOr<EncodedImage> ImageQueue::Compute(const Image& image,
                                                 Wanted wanted) {
  EncodedImage encoded = {.rows = image.height / rules_.cell_pixels,
                          .cols = image.width / rules_.cell_pixels};
  encoded.embeddings.resize(int64_t{encoded.tokens()} * width_);
  absl::Span<char> missing(reinterpret_cast<char*>(encoded.embeddings.data()),
                           SizeInBytes(encoded.embeddings));
  internal::EncodeImageRequest request;
  request.set_width(image.width);
  request.set_height(image.height);
  request.set_rgb(image.rgb.data(), image.rgb.size());

  RETURN_IF_ERROR(device_.AwaitEncoder(wanted));
  // How much longer the encoder has run than the steps.
  absl::Duration lead;
  while (!missing.empty()) {
    const absl::Cleanup release = [&] { device_.ReleaseSteps(); };
    const absl::Time asked = absl::Now();
    RETURN_IF_ERROR(device_.HoldSteps(asked + lead, wanted));
    const absl::Time start = absl::Now();
    // Steps that had nothing to do cannot save up their time.
    const absl::Time even =
        start + std::max(start - asked - lead, absl::ZeroDuration());
    while (!missing.empty() && absl::Now() < even + kTurn) {
      if (!wanted()) return UnwantedError();
      ASSIGN_OR_RETURN(const internal::EncodeImageResponse response,
                       device_.Work(std::exchange(request, {})));
      missing.remove_prefix(
          response.embeddings().copy(missing.data(), missing.size()));
    }
    lead = absl::Now() - even;
  }
  return encoded;
}

}  // namespace motley
