// What DecodeImage() needs from the reader of each format.

#ifndef MOTLEY_MODEL_IMAGES_CODEC_H_
#define MOTLEY_MODEL_IMAGES_CODEC_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "model/images/decode.h"

namespace motley {

struct StoredImage {
  ImageSize size;
  bool has_alpha = false;
  std::vector<uint8_t> pixels;  // [height, width, 3], or 4 with alpha.
  std::string exif;             // Empty if the file has none.
};

// A failure's message is a few words on what is wrong with the file. `decode`
// is only called on a file whose measured size is within the limits.
struct Codec {
  absl::StatusOr<ImageSize> (*measure)(absl::string_view file);
  absl::StatusOr<StoredImage> (*decode)(absl::string_view file);
};

extern const Codec kJpegCodec;
extern const Codec kPngCodec;
extern const Codec kWebpCodec;

inline constexpr char kCutShort[] = "the file ends too early";

enum class ByteOrder { kLittle, kBig };

// Reads a number of up to four bytes. Those beyond the end are left out.
inline uint32_t ReadUnsigned(absl::string_view data, size_t offset,
                             size_t bytes, ByteOrder order) {
  data = absl::ClippedSubstr(data, offset, bytes);
  uint32_t value = 0;
  for (size_t i = 0; i < data.size(); ++i) {
    const size_t at = order == ByteOrder::kBig ? i : data.size() - 1 - i;
    value = value << 8 | static_cast<uint8_t>(data[at]);
  }
  return value;
}

}  // namespace motley

#endif  // MOTLEY_MODEL_IMAGES_CODEC_H_
