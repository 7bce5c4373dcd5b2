#include "tests/model/image_files.h"

// jpeglib.h needs FILE declared.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
// clang-format on
#include <png.h>
#include <webp/encode.h>

#include <algorithm>
#include <cstdlib>

namespace motley {
namespace {

std::string Number(size_t value, int bytes, bool big_endian = false) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(value >> 8 * i);
  if (big_endian) std::ranges::reverse(text);
  return text;
}

std::string Chunk(const char* type, const std::string& data) {
  return type + Number(data.size(), 4) + data + std::string(data.size() % 2, 0);
}

std::string ExtendedWebp(int flags, int width, int height,
                         const std::string& chunks) {
  const std::string header =
      Number(flags, 4) + Number(width - 1, 3) + Number(height - 1, 3);
  return Chunk("RIFF", "WEBP" + Chunk("VP8X", header) + chunks);
}

constexpr size_t kRiffHeaderBytes = 12;

}  // namespace

std::string PngFile(const PngSpec& spec) {
  std::string file;
  png_structp png =
      png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  png_set_write_fn(
      png, &file,
      [](png_structp self, png_bytep data, size_t bytes) {
        static_cast<std::string*>(png_get_io_ptr(self))
            ->append(data, data + bytes);
      },
      [](png_structp) {});
  png_set_IHDR(png, info, spec.width, spec.height, spec.depth, spec.colour_type,
               spec.interlaced ? PNG_INTERLACE_ADAM7 : PNG_INTERLACE_NONE,
               PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
  if (!spec.palette.empty()) {
    png_set_PLTE(png, info,
                 reinterpret_cast<const png_color*>(spec.palette.data()),
                 static_cast<int>(spec.palette.size() / 3));
  }
  if (!spec.palette_alpha.empty()) {
    png_set_tRNS(png, info, spec.palette_alpha.data(),
                 static_cast<int>(spec.palette_alpha.size()), nullptr);
  }
  if (spec.transparent_grey >= 0) {
    const png_color_16 key = {.gray =
                                  static_cast<uint16_t>(spec.transparent_grey)};
    png_set_tRNS(png, info, nullptr, 0, &key);
  }
  png_write_info(png, info);
  png_set_packing(png);
  const int row_samples = spec.width * png_get_channels(png, info);
  for (int pass = png_set_interlace_handling(png); pass > 0; --pass) {
    size_t next = 0;
    for (int y = 0; y < spec.height; ++y) {
      std::string row;
      for (int i = 0; i < row_samples; ++i) {
        row += Number(spec.samples[next++ % spec.samples.size()],
                      spec.depth == 16 ? 2 : 1, /*big_endian=*/true);
      }
      png_write_row(png, reinterpret_cast<const uint8_t*>(row.data()));
    }
  }
  if (!spec.exif.empty()) {
    png_write_chunk(png, reinterpret_cast<const uint8_t*>("eXIf"),
                    reinterpret_cast<const uint8_t*>(spec.exif.data()),
                    spec.exif.size());
  }
  png_write_end(png, nullptr);
  png_destroy_write_struct(&png, &info);
  return file;
}

std::string JpegFile(const Image& image, const JpegSpec& spec) {
  using Colours = JpegSpec::Colours;
  const bool grey = spec.colours == Colours::kGrey;
  const bool inks = !grey && spec.colours != Colours::kYcc;
  jpeg_error_mgr errors;
  jpeg_compress_struct info = {.err = jpeg_std_error(&errors)};
  jpeg_create_compress(&info);
  uint8_t* data = nullptr;
  size_t bytes = 0;
  jpeg_mem_dest(&info, &data, &bytes);
  info.image_width = image.width;
  info.image_height = image.height;
  info.input_components = grey ? 1 : inks ? 4 : 3;
  info.in_color_space = grey ? JCS_GRAYSCALE : inks ? JCS_CMYK : JCS_RGB;
  jpeg_set_defaults(&info);
  jpeg_set_quality(&info, 98, TRUE);
  if (spec.colours == Colours::kYcck) jpeg_set_colorspace(&info, JCS_YCCK);
  if (spec.progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  if (!spec.exif.empty()) {
    const std::string marker = std::string("Exif\0\0", 6) + spec.exif;
    jpeg_write_marker(&info, JPEG_APP0 + 1,
                      reinterpret_cast<const uint8_t*>(marker.data()),
                      marker.size());
  }
  const uint8_t* rgb = image.rgb.data();
  for (int y = 0; y < image.height; ++y) {
    std::vector<uint8_t> row;
    for (int x = 0; x < image.width; ++x, rgb += 3) {
      // With inks, as much as can be is printed in black.
      const int key =
          inks ? std::max({rgb[0], rgb[1], rgb[2], uint8_t{1}}) : 255;
      for (int c = 0; c < 3; ++c) {
        if (!grey || c == 1) row.push_back(rgb[c] * 255 / key);
      }
      if (inks) row.push_back(key);
    }
    uint8_t* start = row.data();
    jpeg_write_scanlines(&info, &start, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  std::string file(data, data + bytes);
  std::free(data);
  return file;
}

std::string WebpFile(const Image& image, bool lossless, uint8_t alpha) {
  std::vector<uint8_t> rgba;
  for (const uint8_t value : image.rgb) {
    rgba.push_back(value);
    if (rgba.size() % 4 == 3) rgba.push_back(alpha);
  }
  uint8_t* data = nullptr;
  const int stride = 4 * image.width;
  const size_t bytes = lossless
                           ? WebPEncodeLosslessRGBA(rgba.data(), image.width,
                                                    image.height, stride, &data)
                           : WebPEncodeRGBA(rgba.data(), image.width,
                                            image.height, stride, 100, &data);
  std::string file(data, data + bytes);
  WebPFree(data);
  return file;
}

std::string WebpWithExif(const std::string& still, int width, int height,
                         const std::string& exif) {
  constexpr int kExifFlag = 8;
  return ExtendedWebp(kExifFlag, width, height,
                      still.substr(kRiffHeaderBytes) + Chunk("EXIF", exif));
}

std::string WebpAnimation(const std::vector<std::string>& stills, int side) {
  constexpr int kAnimationFlag = 2;
  const std::string offset = Number(side / 2, 3);
  const std::string size = Number(side - 1, 3);
  const std::string header = offset + offset + size + size + Number(100, 4);
  std::string chunks = Chunk("ANIM", std::string(6, 0));
  for (const std::string& still : stills) {
    chunks += Chunk("ANMF", header + still.substr(kRiffHeaderBytes));
  }
  return ExtendedWebp(kAnimationFlag, 2 * side, 2 * side, chunks);
}

std::string ExifWith(int orientation, bool big_endian) {
  const auto number = [&](size_t value, int bytes) {
    return Number(value, bytes, big_endian);
  };
  const auto entry = [&](int tag, int value) {
    return number(tag, 2) + number(3, 2) + number(1, 4) + number(value, 2) +
           number(0, 2);
  };
  return (big_endian ? "MM" : "II") + number(42, 2) + number(8, 4) +
         number(2, 2) + entry(0x100, 7) + entry(0x112, orientation) +
         number(0, 4);
}

}  // namespace motley
