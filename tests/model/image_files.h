// Image files for tests, written by the formats' own libraries.

#ifndef MOTLEY_TESTS_MODEL_IMAGE_FILES_H_
#define MOTLEY_TESTS_MODEL_IMAGE_FILES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "model/images/image.h"

namespace motley {

struct PngSpec {
  int width = 0;
  int height = 0;
  int colour_type = 0;
  int depth = 8;
  std::vector<uint16_t> samples;  // Repeated until the image is full.
  std::vector<uint8_t> palette;   // [colours, 3]
  std::vector<uint8_t> palette_alpha;
  int transparent_grey = -1;
  bool interlaced = false;
  std::string exif;  // Written after the pixels.
};

std::string PngFile(const PngSpec& spec);

struct JpegSpec {
  enum class Colours : uint8_t { kYcc, kGrey, kCmyk, kYcck };

  Colours colours = Colours::kYcc;
  bool progressive = false;
  std::string exif;
};

// Grey keeps the green channel.
std::string JpegFile(const Image& image, const JpegSpec& spec = {});

std::string WebpFile(const Image& image, bool lossless, uint8_t alpha = 255);

// Puts the only frame of `still` into a container that has EXIF data.
std::string WebpWithExif(const std::string& still, int width, int height,
                         const std::string& exif);

// Shows each of `stills`, which are `side` pixels square, in the lower right
// corner of a canvas that is twice as wide and high.
std::string WebpAnimation(const std::vector<std::string>& stills, int side);

std::string ExifWith(int orientation, bool big_endian);

}  // namespace motley

#endif  // MOTLEY_TESTS_MODEL_IMAGE_FILES_H_
