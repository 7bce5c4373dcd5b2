#include <png.h>

#include <csetjmp>
#include <cstring>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "model/images/codec.h"

namespace motley {
namespace {

// After the signature come chunks: a length, a type, data and a checksum.
absl::string_view ExifChunk(absl::string_view file) {
  for (size_t at = 8; at + 12 <= file.size();) {
    const size_t length = ReadUnsigned(file, at, 4, ByteOrder::kBig);
    if (file.substr(at + 4, 4) == "eXIf") return file.substr(at + 8, length);
    at += 12 + length;
  }
  return {};
}

class PngReader {
 public:
  explicit PngReader(absl::string_view file)
      : file_(file),
        unread_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, OnError,
                                    [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  absl::StatusOr<ImageSize> ReadHeader() {
    if (info_ == nullptr) return absl::InternalError("libpng did not start");
    RETURN_IF_ERROR(Try([&] {
      png_set_read_fn(png_, this, OnRead);
      // The caller has limits of its own, with better messages.
      png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      // Skips text and profiles, which could inflate to any size.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(png_, info_);
    }));
    return ImageSize{static_cast<int>(png_get_image_width(png_, info_)),
                     static_cast<int>(png_get_image_height(png_, info_))};
  }

  absl::StatusOr<StoredImage> ReadAll() {
    StoredImage image;
    ASSIGN_OR_RETURN(image.size, ReadHeader());
    image.exif = std::string(ExifChunk(file_));
    RETURN_IF_ERROR(Try([&] {
      png_set_expand(png_);
      png_set_strip_16(png_);
      png_set_gray_to_rgb(png_);
      const int passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
      image.has_alpha = png_get_channels(png_, info_) == 4;
      const size_t row_bytes = png_get_rowbytes(png_, info_);
      image.pixels.resize(row_bytes * image.size.height);
      for (int pass = 0; pass < passes; ++pass) {
        for (int y = 0; y < image.size.height; ++y) {
          png_read_row(png_, &image.pixels[y * row_bytes], nullptr);
        }
      }
    }));
    return image;
  }

 private:
  static void OnError(png_structp png, png_const_charp message) {
    auto& self = *static_cast<PngReader*>(png_get_error_ptr(png));
    self.failure_ = message;
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): C frames lie between.
    std::longjmp(self.jump_, 1);
  }

  static void OnRead(png_structp png, png_bytep out, size_t bytes) {
    auto& self = *static_cast<PngReader*>(png_get_io_ptr(png));
    if (bytes > self.unread_.size()) png_error(png, kCutShort);
    std::memcpy(out, self.unread_.data(), bytes);
    self.unread_.remove_prefix(bytes);
  }

  // A failure jumps out of `calls`, so no local there may need destroying.
  absl::Status Try(absl::FunctionRef<void()> calls) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): C frames lie between.
    if (setjmp(jump_) != 0) return absl::InvalidArgumentError(failure_);
    calls();
    return absl::OkStatus();
  }

  const absl::string_view file_;
  absl::string_view unread_;
  std::jmp_buf jump_ = {};
  std::string failure_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

const Codec kPngCodec = {
    .measure =
        [](absl::string_view file) { return PngReader(file).ReadHeader(); },
    .decode = [](absl::string_view file) { return PngReader(file).ReadAll(); },
};

}  // namespace motley
