#include "model/images/orientation.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "model/images/codec.h"

namespace motley {

// EXIF is a TIFF file: a byte order, the offset of a directory, and there a
// count of entries, each with a tag, a type, a count and a value.
int OrientationIn(absl::string_view exif) {
  constexpr size_t kEntryBytes = 12;
  constexpr uint32_t kOrientationTag = 0x112;
  constexpr uint32_t kLongType = 4;

  absl::ConsumePrefix(&exif, kExifPrefix);
  const bool big = absl::StartsWith(exif, "MM");
  if (!big && !absl::StartsWith(exif, "II")) return 1;
  const auto read = [&](size_t offset, size_t bytes) {
    return ReadUnsigned(exif, offset, bytes,
                        big ? ByteOrder::kBig : ByteOrder::kLittle);
  };
  const size_t directory = read(4, 4);
  for (size_t i = 0; i < read(directory, 2); ++i) {
    const size_t entry = directory + 2 + i * kEntryBytes;
    if (entry + kEntryBytes > exif.size()) break;
    if (read(entry, 2) != kOrientationTag) continue;
    const uint32_t value =
        read(entry + 8, read(entry + 2, 2) == kLongType ? 4 : 2);
    if (value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return 1;
}

Image TurnUpright(Image stored, int orientation) {
  if (orientation == 1) return stored;

  // Where the upright image starts in the stored one, and the steps there that
  // lead right and down in it, in bytes.
  int64_t origin = 0;
  int64_t right = 3;
  int64_t down = int64_t{3} * stored.width;
  if (orientation == 2 || orientation == 3 || orientation >= 7) {
    origin += right * (stored.width - 1);
    right = -right;
  }
  if (orientation == 3 || orientation == 4 || orientation == 6 ||
      orientation == 7) {
    origin += down * (stored.height - 1);
    down = -down;
  }
  Image image = {.width = stored.width,
                 .height = stored.height,
                 .rgb = std::vector<uint8_t>(stored.rgb.size())};
  if (orientation >= 5) {
    std::swap(right, down);
    std::swap(image.width, image.height);
  }

  // In strips, so that the stored rows that a strip crosses stay in the cache.
  constexpr int kStripPixels = 64;
  for (int left = 0; left < image.width; left += kStripPixels) {
    const int end = std::min(left + kStripPixels, image.width);
    for (int64_t y = 0; y < image.height; ++y) {
      for (int64_t x = left; x < end; ++x) {
        std::memcpy(image.rgb.data() + 3 * (y * image.width + x),
                    stored.rgb.data() + (origin + y * down + x * right), 3);
      }
    }
  }
  return image;
}

}  // namespace motley
