#include <png.h>

#include <algorithm>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "model/images/decode.h"
#include "model/images/fit.h"
#include "model/images/resize.h"
#include "tests/model/image_files.h"

namespace motley {
namespace {

using ::testing::HasSubstr;
using Bytes = std::vector<uint8_t>;
using Colours = JpegSpec::Colours;

constexpr ImageRules kRules = {32, 8, 4096};

// Smooth enough for lossy formats, and different in every corner.
Image Ramp(int width = 40, int height = 24) {
  Image image = {width, height};
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      for (const int value : {40 + 3 * x, 30 + 4 * y, 220 - 2 * x - 2 * y}) {
        image.rgb.push_back(value);
      }
    }
  }
  return image;
}

// Each of `levels` as a grey pixel.
Bytes Greys(const Bytes& levels) {
  Bytes rgb;
  for (const uint8_t level : levels) rgb.insert(rgb.end(), 3, level);
  return rgb;
}

PngSpec PngOf(const Image& image) {
  return {.width = image.width,
          .height = image.height,
          .colour_type = PNG_COLOR_TYPE_RGB,
          .samples = {image.rgb.begin(), image.rgb.end()}};
}

void ExpectDecodesTo(const std::string& file, const Image& want, int within) {
  const absl::StatusOr<Image> got = DecodeImage(file);
  ASSERT_TRUE(got.ok()) << got.status();
  ASSERT_EQ(got->width, want.width);
  ASSERT_EQ(got->height, want.height);
  ASSERT_EQ(got->rgb.size(), want.rgb.size());
  int largest = 0;
  for (size_t i = 0; i < want.rgb.size(); ++i) {
    largest = std::max(largest, std::abs(got->rgb[i] - want.rgb[i]));
  }
  EXPECT_LE(largest, within);
}

// A JPEG whose header claims another size.
std::string JpegClaiming(int width, int height) {
  std::string file = JpegFile(Ramp());
  const std::string size = {
      static_cast<char>(height >> 8), static_cast<char>(height),
      static_cast<char>(width >> 8), static_cast<char>(width)};
  return file.replace(file.find("\xff\xc0") + 5, 4, size);
}

std::vector<std::string> SampleFiles() {
  const Image image = Ramp();
  const std::string exif = ExifWith(6, false);
  PngSpec interlaced = PngOf(image);
  interlaced.interlaced = true;
  interlaced.exif = exif;
  return {PngFile(PngOf(image)),
          PngFile(interlaced),
          JpegFile(image, {.exif = exif}),
          JpegFile(image, {.progressive = true}),
          JpegFile(image, {.colours = Colours::kYcck}),
          WebpFile(image, /*lossless=*/false, 100),
          WebpWithExif(WebpFile(image, /*lossless=*/true), 40, 24, exif),
          WebpAnimation({WebpFile(Ramp(16, 16), /*lossless=*/false)}, 16)};
}

TEST(DecodeImageTest, ReadsEveryKindOfPng) {
  constexpr int kGrey = PNG_COLOR_TYPE_GRAY;
  constexpr int kPalette = PNG_COLOR_TYPE_PALETTE;
  const Bytes palette = {1, 2, 3, 100, 0, 200};
  // Two pixels, which alternate.
  const struct {
    int type, depth;
    std::vector<uint16_t> samples;
    Bytes want;
    Bytes palette_alpha;
    int transparent_grey = -1;
  } kCases[] = {
      {kGrey, 1, {0, 1}, Greys({0, 255})},
      {kGrey, 2, {1, 2}, Greys({85, 170})},
      {kGrey, 4, {1, 14}, Greys({17, 238})},
      {kGrey, 8, {7, 9}, Greys({7, 255}), {}, 9},
      {kGrey, 16, {0x1234, 0xfe01}, Greys({0x12, 0xfe})},
      {PNG_COLOR_TYPE_GA, 8, {0, 51, 9, 255}, Greys({204, 9})},
      {PNG_COLOR_TYPE_GA, 16, {0, 0, 0x0900, 0xffff}, Greys({255, 9})},
      {PNG_COLOR_TYPE_RGB, 8, {1, 2, 3, 100, 0, 200}, palette},
      {PNG_COLOR_TYPE_RGB, 16, {256, 512, 768, 25600, 9, 51200}, palette},
      {PNG_COLOR_TYPE_RGBA,
       8,
       {1, 2, 3, 255, 100, 0, 200, 51},
       {1, 2, 3, 224, 204, 244}},
      {PNG_COLOR_TYPE_RGBA,
       16,
       {256, 512, 768, 0xffff, 0, 0, 0, 0},
       {1, 2, 3, 255, 255, 255}},
      {kPalette, 1, {0, 1}, palette},
      {kPalette, 2, {0, 1}, palette},
      {kPalette, 4, {0, 1}, palette},
      {kPalette, 8, {0, 1}, {1, 2, 3, 224, 204, 244}, {255, 51}},
  };
  for (const auto& c : kCases) {
    Image want = {11, 10};
    for (int i = 0; i < 11 * 10 * 3; ++i) want.rgb.push_back(c.want[i % 6]);
    for (const bool interlaced : {false, true}) {
      SCOPED_TRACE(testing::Message() << "type " << c.type << ", depth "
                                      << c.depth << ", Adam7 " << interlaced);
      ExpectDecodesTo(
          PngFile({11, 10, c.type, c.depth, c.samples,
                   c.type == kPalette ? palette : Bytes(), c.palette_alpha,
                   c.transparent_grey, interlaced}),
          want, 0);
    }
  }
}

TEST(DecodeImageTest, ReadsEveryKindOfJpeg) {
  for (const Colours colours :
       {Colours::kYcc, Colours::kGrey, Colours::kCmyk, Colours::kYcck}) {
    Image want = Ramp();
    for (size_t i = 0; colours == Colours::kGrey && i < want.rgb.size(); ++i) {
      want.rgb[i] = want.rgb[i / 3 * 3 + 1];
    }
    for (const bool progressive : {false, true}) {
      SCOPED_TRACE(testing::Message() << static_cast<int>(colours)
                                      << ", progressive " << progressive);
      ExpectDecodesTo(JpegFile(Ramp(), {colours, progressive}), want, 8);
    }
  }
}

TEST(DecodeImageTest, ReadsEveryKindOfWebp) {
  Image faded = Ramp();
  for (uint8_t& value : faded.rgb) value = 204 + (value + 2) / 5;
  for (const bool lossless : {false, true}) {
    SCOPED_TRACE(lossless);
    ExpectDecodesTo(WebpFile(Ramp(), lossless), Ramp(), lossless ? 0 : 10);
    ExpectDecodesTo(WebpFile(Ramp(), lossless, 51), faded, lossless ? 0 : 3);
  }
}

TEST(DecodeImageTest, TakesTheFirstFrameOfAnAnimation) {
  const std::string file =
      WebpAnimation({WebpFile({2, 2, Greys({1, 2, 3, 4})}, true),
                     WebpFile({2, 2, Greys({9, 9, 9, 9})}, true)},
                    2);
  Bytes want(16, 255);
  want[10] = 1, want[11] = 2, want[14] = 3, want[15] = 4;
  ExpectDecodesTo(file, {4, 4, Greys(want)}, 0);
}

TEST(DecodeImageTest, TurnsTheImageUprightInEveryFormat) {
  const Image stored = {3, 2, Greys({10, 50, 90, 130, 170, 210})};
  const struct {
    int orientation, width;
    Bytes want;
  } kCases[] = {
      {1, 3, {10, 50, 90, 130, 170, 210}}, {2, 3, {90, 50, 10, 210, 170, 130}},
      {3, 3, {210, 170, 130, 90, 50, 10}}, {4, 3, {130, 170, 210, 10, 50, 90}},
      {5, 2, {10, 130, 50, 170, 90, 210}}, {6, 2, {130, 10, 170, 50, 210, 90}},
      {7, 2, {210, 90, 170, 50, 130, 10}}, {8, 2, {90, 210, 50, 170, 10, 130}},
      {0, 3, {10, 50, 90, 130, 170, 210}}, {9, 3, {10, 50, 90, 130, 170, 210}},
  };
  for (const auto& c : kCases) {
    for (const bool big_endian : {false, true}) {
      SCOPED_TRACE(c.orientation);
      const Image want = {c.width, 6 / c.width, Greys(c.want)};
      PngSpec png = PngOf(stored);
      png.exif = ExifWith(c.orientation, big_endian);
      ExpectDecodesTo(PngFile(png), want, 0);
      ExpectDecodesTo(JpegFile(stored, {.exif = png.exif}), want, 4);
      ExpectDecodesTo(WebpWithExif(WebpFile(stored, true), 3, 2, png.exif),
                      want, 0);
    }
  }
}

TEST(DecodeImageTest, AcceptsUntidyFilesThatHaveAllTheirPixels) {
  const std::string jpeg = JpegFile(Ramp());
  const std::string png = PngFile(PngOf(Ramp()));
  const struct {
    const char* name;
    std::string file;
    int within;
  } kCases[] = {
      {"a video after the photo", jpeg + "ftypmp42", 8},
      {"no end marker", jpeg.substr(0, jpeg.size() - 2), 8},
      {"bytes between markers",
       std::string(jpeg).insert(jpeg.find("\xff\xdb"), "pad"), 8},
      {"damaged EXIF", JpegFile(Ramp(), {.exif = "MM\1*\x7f\xff\xff\xff"}), 8},
      {"no end chunk", png.substr(0, png.size() - 12), 0},
      {"bytes after a PNG", png + "\r\n", 0},
      {"bytes after a WebP", WebpFile(Ramp(), true) + "\r\n", 0},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.name);
    ExpectDecodesTo(c.file, Ramp(), c.within);
  }
}

TEST(DecodeImageTest, RefusalsNameTheCause) {
  const std::string png = PngFile(PngOf(Ramp()));
  const std::string webp = WebpFile(Ramp(), true);
  std::string flipped = png;
  flipped[png.size() - 13] ^= 1;
  // The first scan again and again, which is a valid progression.
  std::string scans = JpegFile(Ramp(), {.progressive = true});
  const size_t start = scans.find("\xff\xda");
  std::string scan = scans.substr(start, scans.find("\xff\xc4", start) - start);
  scan[13] = 0;  // All of its bits at once.
  scans.resize(start);
  for (int i = 0; i < 200; ++i) scans += scan;
  const struct {
    std::string file;
    const char* want;
  } kCases[] = {
      {"", "empty"},
      {"<html>Not found</html>", "no known format"},
      {"GIF89a", "GIF format"},
      {"BM6", "BMP format"},
      {std::string("\0\0\0\x18"
                   "ftypheic",
                   12),
       "HEIC format"},
      {"<?xml version=\"1.0\"?>\n<svg>", "SVG format"},
      {png.substr(0, png.size() / 2), "PNG image is damaged"},
      {flipped, "CRC error"},
      {webp.substr(0, webp.size() - 4), "ends too early"},
      {JpegClaiming(400, 400), "JPEG image is damaged"},
      {scans + "\xff\xd9", "too many scans"},
      {JpegClaiming(60000, 60000), "60000x60000 pixels"},
      {JpegClaiming(2, 401), "too narrow"},
      {png + std::string(kMaxImageBytes, 0), "the limit is 32.0 MiB"},
  };
  for (const auto& c : kCases) {
    const absl::Status status = DecodeImage(c.file).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << c.want;
    EXPECT_THAT(std::string(status.message()), HasSubstr(c.want));
  }
}

TEST(DecodeImageTest, AFileThatIsCutShortNeverGivesWrongPixels) {
  for (const std::string& file : SampleFiles()) {
    Bytes whole = DecodeImage(file).value().rgb;
    std::ranges::sort(whole);  // A PNG's EXIF may be cut off.
    for (size_t size = 0; size < file.size(); ++size) {
      absl::StatusOr<Image> got = DecodeImage(file.substr(0, size));
      if (!got.ok()) continue;
      std::ranges::sort(got->rgb);
      ASSERT_EQ(got->rgb, whole) << size << " of " << file.size();
    }
  }
}

TEST(DecodeImageTest, MutatedFilesAreRefusedOrMatchTheirHeaders) {
  std::mt19937 random(5);
  int accepted = 0, refused = 0;
  for (const std::string& sample : SampleFiles()) {
    for (int i = 0; i < 400; ++i) {
      std::string file = sample;
      for (unsigned n = 1 + random() % 4; n > 0; --n) {
        const size_t at = random() % file.size();
        file.replace(at, random() % 4 == 0 ? random() % 3 : 1, 1,
                     static_cast<char>(random()));
      }
      const absl::StatusOr<ImageSize> size = MeasureImage(file);
      // Those would only be slow.
      if (size.ok() && size->width * size->height > 1'000'000) continue;
      const absl::StatusOr<Image> image = DecodeImage(file);
      if (!image.ok()) {
        ASSERT_TRUE(absl::IsInvalidArgument(image.status())) << image.status();
        ++refused;
        continue;
      }
      ++accepted;
      ASSERT_TRUE(size.ok());
      ASSERT_EQ(std::minmax(image->width, image->height),
                std::minmax(size->width, size->height));
      ASSERT_EQ(std::ssize(image->rgb), 3 * size->width * size->height);
    }
  }
  EXPECT_GT(accepted, 100);
  EXPECT_GT(refused, 100);
}

// The values are those of transformers' smart_resize().
TEST(FitImageTest, ChoosesTheSizeThatTransformersDoes) {
  const struct {
    const char* name;
    ImageSize from, want;
  } kCases[] = {
      {"whole cells", {640, 480}, {640, 480}},
      {"halves round to even", {80, 112}, {64, 128}},
      {"too small", {20, 10}, {128, 64}},
      {"one pixel", {1, 1}, {96, 96}},
      {"just too large", {2080, 2048}, {2048, 2016}},
      {"48 megapixels", {8064, 6048}, {2336, 1760}},
      {"the same upright", {6048, 8064}, {1760, 2336}},
      {"as narrow as allowed", {6400, 32}, {6400, 32}},
  };
  for (const auto& c : kCases) {
    SCOPED_TRACE(c.name);
    EXPECT_EQ(FittedSize(c.from, kRules), c.want);
    EXPECT_EQ(
        CountImageTokens(JpegClaiming(c.from.width, c.from.height), kRules)
            .value_or(0),
        c.want.width * c.want.height / (32 * 32));
  }
  const Image fitted = FitImage(Ramp(20, 10), kRules);
  EXPECT_EQ((ImageSize{fitted.width, fitted.height}), (ImageSize{128, 64}));
  EXPECT_EQ(fitted.rgb.size(), 128U * 64 * 3);
}

TEST(FitImageTest, NeverExceedsTheLimitWhicheverWayUp) {
  std::mt19937 random(1);
  const auto up_to = [&](int bits) {
    return 1 + static_cast<int>(random() % (2U << random() % bits));
  };
  for (int i = 0; i < 20000; ++i) {
    const ImageSize from = {up_to(13), up_to(13)};
    const ImageRules rules = {32, up_to(10), up_to(12)};
    const auto [width, height] = FittedSize(from, rules);
    ASSERT_TRUE(width > 0 && height > 0 && width % 32 == 0 && height % 32 == 0);
    ASSERT_LE(width / 32 * (height / 32), rules.max_tokens);
    const ImageSize turned = FittedSize({from.height, from.width}, rules);
    ASSERT_EQ(turned.width * turned.height, width * height);
  }
}

// The values are torchvision's.
TEST(ResizeImageTest, FiltersEachAxisAsTorchvisionDoes) {
  const Bytes busy = {10, 200, 30, 250, 0, 90, 255, 40, 120, 60};
  const struct {
    Bytes from, want;
  } kCases[] = {
      {{0, 0, 255, 255}, {0, 0, 0, 128, 255, 255, 255}},
      {busy, {108, 119, 103}},
      {busy, busy},
  };
  for (const auto& c : kCases) {
    const int from = static_cast<int>(c.from.size());
    const int to = static_cast<int>(c.want.size());
    EXPECT_EQ(ResizeImage({from, 1, Greys(c.from)}, to, 1).rgb, Greys(c.want));
    EXPECT_EQ(ResizeImage({1, from, Greys(c.from)}, 1, to).rgb, Greys(c.want));
  }
}

TEST(DecodeImageTest, FindsExifAmongVeryManyMarkers) {
  const std::string file = JpegFile(Ramp(), {.exif = ExifWith(6, false)});
  std::string crowded = file.substr(0, 2);
  for (int i = 0; i < 500'000; ++i) crowded.append("\xFF\xE1\0\3x", 5);
  const Image image = DecodeImage(crowded + file.substr(2)).value();
  EXPECT_EQ(image.width, Ramp().height);
  EXPECT_EQ(image.rgb, DecodeImage(file)->rgb);
}

}  // namespace
}  // namespace motley
