#include "model/images/decode.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "model/images/codec.h"
#include "model/images/orientation.h"

namespace motley {
namespace {

struct Format {
  const char* name;
  size_t offset;  // Of the signature.
  absl::string_view signature;
  const Codec* codec = nullptr;  // Null if it is known only to be named.
};

constexpr Format kFormats[] = {
    {"PNG", 0, "\x89PNG", &kPngCodec},
    {"JPEG", 0, "\xff\xd8\xff", &kJpegCodec},
    {"WebP", 8, "WEBP", &kWebpCodec},
    {"GIF", 0, "GIF8"},
    {"BMP", 0, "BM"},
    {"TIFF", 0, {"II*\0", 4}},
    {"TIFF", 0, {"MM\0*", 4}},
    {"ICO", 0, {"\0\0\1\0", 4}},
    {"AVIF", 4, "ftypavi"},
    {"HEIC", 4, "ftyphe"},
    {"HEIC", 4, "ftypmif1"},
    {"MP4", 4, "ftyp"},
    {"JPEG XL", 0, "\xff\x0a"},
    {"JPEG XL", 4, "JXL "},
    {"JPEG 2000", 4, "jP  "},
    {"PDF", 0, "%PDF"},
};

absl::Status UnreadFormat(absl::string_view name) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "The image is in %s format, which is not supported. Convert it to PNG, "
      "JPEG or WebP.",
      name));
}

absl::StatusOr<Format> FormatOf(absl::string_view file) {
  if (file.empty()) {
    return absl::InvalidArgumentError(
        "The image is empty. Send the bytes of a PNG, JPEG or WebP file.");
  }
  for (const Format& format : kFormats) {
    if (absl::StartsWith(absl::ClippedSubstr(file, format.offset),
                         format.signature)) {
      if (format.codec == nullptr) return UnreadFormat(format.name);
      return format;
    }
  }
  if (absl::StrContains(file.substr(0, kKiB), "<svg")) {
    return UnreadFormat("SVG");
  }
  return absl::InvalidArgumentError(
      "The image is in no known format. Send the bytes of a PNG, JPEG or WebP "
      "file.");
}

absl::Status Damaged(const Format& format, const absl::Status& cause) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "The %s image is damaged or of a kind that cannot be read (%s). Send the "
      "whole file, or save it again.",
      format.name, cause.message()));
}

absl::Status CheckLimits(ImageSize size) {
  const auto [shorter, longer] =
      std::minmax<int64_t>({size.width, size.height});
  if (shorter * longer > kMaxImagePixels) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "The image is too large: %dx%d pixels, and the limit is %d megapixels. "
        "Scale it down.",
        size.width, size.height, kMaxImagePixels / 1'000'000));
  }
  if (longer > shorter * kMaxImageAspectRatio) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "The image is too narrow: %dx%d pixels, and one side may be at most %d "
        "times the other. Crop it, or cut it into parts.",
        size.width, size.height, kMaxImageAspectRatio));
  }
  return absl::OkStatus();
}

// Turns RGBA into RGB, in place.
void LayOnWhite(std::vector<uint8_t>& pixels) {
  const size_t count = pixels.size() / 4;
  for (size_t i = 0; i < count; ++i) {
    const int alpha = pixels[4 * i + 3];
    for (size_t c = 0; c < 3; ++c) {
      const int mixed = pixels[4 * i + c] * alpha + 255 * (255 - alpha);
      pixels[3 * i + c] = static_cast<uint8_t>((mixed + 127) / 255);
    }
  }
  pixels.resize(3 * count);
}

}  // namespace

absl::StatusOr<ImageSize> MeasureImage(absl::string_view file) {
  ASSIGN_OR_RETURN(const Format format, FormatOf(file));
  if (SizeInBytes(file) > kMaxImageBytes) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "The image is too large: its file has %s, and the limit is %s. Scale "
        "it down, or save it as JPEG.",
        FormatBytes(SizeInBytes(file)), FormatBytes(kMaxImageBytes)));
  }
  const absl::StatusOr<ImageSize> size = format.codec->measure(file);
  if (!size.ok()) return Damaged(format, size.status());
  RETURN_IF_ERROR(CheckLimits(*size));
  return *size;
}

absl::StatusOr<Image> DecodeImage(absl::string_view file) {
  RETURN_IF_ERROR(MeasureImage(file).status());
  ASSIGN_OR_RETURN(const Format format, FormatOf(file));
  absl::StatusOr<StoredImage> stored = format.codec->decode(file);
  if (!stored.ok()) return Damaged(format, stored.status());
  if (stored->has_alpha) LayOnWhite(stored->pixels);
  return TurnUpright({.width = stored->size.width,
                      .height = stored->size.height,
                      .rgb = std::move(stored->pixels)},
                     OrientationIn(stored->exif));
}

}  // namespace motley
