#include <webp/decode.h>

#include "base/status.h"
#include "model/images/codec.h"

namespace motley {
namespace {

const uint8_t* BytesOf(absl::string_view data) {
  return reinterpret_cast<const uint8_t*>(data.data());
}

// After the RIFF header come chunks: a type, a length and data padded to an
// even size. Returns the data of the first of `type`, or nothing.
absl::string_view FindChunk(absl::string_view file, absl::string_view type) {
  for (size_t at = 12; at + 8 <= file.size();) {
    const size_t length = ReadUnsigned(file, at + 4, 4, ByteOrder::kLittle);
    if (file.substr(at, 4) == type) return file.substr(at + 8, length);
    at += 8 + RoundUp(length, 2);
  }
  return {};
}

absl::StatusOr<WebPBitstreamFeatures> FeaturesOf(absl::string_view data) {
  WebPBitstreamFeatures features;
  const VP8StatusCode code =
      WebPGetFeatures(BytesOf(data), data.size(), &features);
  if (code == VP8_STATUS_OK) return features;
  return absl::InvalidArgumentError(
      code == VP8_STATUS_NOT_ENOUGH_DATA ? kCutShort : "invalid header");
}

// Pixel data, and their place on the canvas.
struct Frame {
  absl::string_view data;
  size_t left = 0;
  size_t top = 0;
};

absl::StatusOr<Frame> FirstFrame(absl::string_view file, ImageSize canvas) {
  constexpr size_t kFrameHeaderBytes = 16;
  const absl::string_view chunk = FindChunk(file, "ANMF");
  const Frame frame = {
      .data = absl::ClippedSubstr(chunk, kFrameHeaderBytes),
      .left = size_t{2} * ReadUnsigned(chunk, 0, 3, ByteOrder::kLittle),
      .top = size_t{2} * ReadUnsigned(chunk, 3, 3, ByteOrder::kLittle)};
  if (frame.data.empty()) return absl::InvalidArgumentError("no frame");
  ASSIGN_OR_RETURN(const auto features, FeaturesOf(frame.data));
  if (frame.left + features.width > static_cast<size_t>(canvas.width) ||
      frame.top + features.height > static_cast<size_t>(canvas.height)) {
    return absl::InvalidArgumentError("a frame lies outside the image");
  }
  return frame;
}

absl::StatusOr<ImageSize> Measure(absl::string_view file) {
  ASSIGN_OR_RETURN(const auto features, FeaturesOf(file));
  return ImageSize{features.width, features.height};
}

absl::StatusOr<StoredImage> Decode(absl::string_view file) {
  ASSIGN_OR_RETURN(const auto features, FeaturesOf(file));
  const ImageSize size = {features.width, features.height};
  Frame frame = {.data = file};
  if (features.has_animation) {
    ASSIGN_OR_RETURN(frame, FirstFrame(file, size));
  } else if (ReadUnsigned(file, 4, 4, ByteOrder::kLittle) > file.size() - 8) {
    return absl::InvalidArgumentError(kCutShort);
  }

  // What a frame does not cover stays transparent.
  const size_t row_bytes = size_t{4} * size.width;
  StoredImage image = {.size = size,
                       .has_alpha = true,
                       .pixels = std::vector<uint8_t>(row_bytes * size.height),
                       .exif = std::string(FindChunk(file, "EXIF"))};
  const size_t start = frame.top * row_bytes + frame.left * 4;
  if (WebPDecodeRGBAInto(BytesOf(frame.data), frame.data.size(),
                         &image.pixels[start], image.pixels.size() - start,
                         static_cast<int>(row_bytes)) == nullptr) {
    return absl::InvalidArgumentError("invalid pixel data");
  }
  return image;
}

}  // namespace

const Codec kWebpCodec = {.measure = Measure, .decode = Decode};

}  // namespace motley
