// Reads the image files that clients send: PNG, JPEG and WebP. The format is
// told by the content. Any thread may call these functions.

#ifndef MOTLEY_MODEL_IMAGES_DECODE_H_
#define MOTLEY_MODEL_IMAGES_DECODE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/units.h"
#include "model/images/image.h"

namespace motley {

inline constexpr int64_t kMaxImageBytes = 32 * kMiB;
inline constexpr int64_t kMaxImagePixels = 80'000'000;
inline constexpr int kMaxImageAspectRatio = 200;

struct ImageSize {
  int width = 0;
  int height = 0;

  bool operator==(const ImageSize&) const = default;
};

// Returns the size of the image as it is stored, before any rotation, from the
// header alone. Fails with InvalidArgument if the file is of another format,
// exceeds a limit above or has a damaged header.
absl::StatusOr<ImageSize> MeasureImage(absl::string_view file);

// Returns the image upright, as its EXIF orientation says, and laid on white
// where it is transparent. An animation gives its first frame. Colour profiles
// are ignored. Fails as MeasureImage() does, before allocating for pixels, and
// also if those are damaged or cut short.
absl::StatusOr<Image> DecodeImage(absl::string_view file);

}  // namespace motley

#endif  // MOTLEY_MODEL_IMAGES_DECODE_H_
