// jpeglib.h needs FILE declared, and jerror.h needs jpeglib.h.
// clang-format off
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <csetjmp>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "model/images/codec.h"
#include "model/images/orientation.h"

namespace motley {
namespace {

// Each scan of a progressive file is a pass over the whole image, and can be
// had for a few bytes. Encoders write about ten.
constexpr int kMaxScans = 100;
constexpr int kExifMarker = JPEG_APP0 + 1;

// JPEG stores inks inverted, so 255 is bare paper.
void InksToRgb(std::vector<uint8_t>& pixels) {
  const size_t count = pixels.size() / 4;
  for (size_t i = 0; i < count; ++i) {
    const int key = pixels[4 * i + 3];
    for (size_t c = 0; c < 3; ++c) {
      pixels[3 * i + c] =
          static_cast<uint8_t>((pixels[4 * i + c] * key + 127) / 255);
    }
  }
  pixels.resize(3 * count);
}

class JpegReader {
 public:
  explicit JpegReader(absl::string_view file) : file_(file) {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = OnError;
    errors_.emit_message = OnMessage;
    progress_.progress_monitor = OnProgress;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&info_); }

  absl::StatusOr<ImageSize> ReadHeader() {
    RETURN_IF_ERROR(Try([&] {
      jpeg_create_decompress(&info_);
      info_.progress = &progress_;
      jpeg_mem_src(&info_, reinterpret_cast<const uint8_t*>(file_.data()),
                   file_.size());
      jpeg_set_marker_processor(&info_, kExifMarker, OnExifMarker);
      jpeg_read_header(&info_, TRUE);
      needs_end_marker_ = jpeg_has_multiple_scans(&info_) || info_.arith_code;
    }));
    return ImageSize{static_cast<int>(info_.image_width),
                     static_cast<int>(info_.image_height)};
  }

  absl::StatusOr<StoredImage> ReadAll() {
    StoredImage image;
    ASSIGN_OR_RETURN(image.size, ReadHeader());
    image.exif = std::string(exif_);
    const bool inks = info_.num_components == 4;
    info_.out_color_space = inks ? JCS_CMYK : JCS_RGB;
    const size_t row_bytes = size_t{info_.image_width} * (inks ? 4 : 3);
    image.pixels.resize(row_bytes * info_.image_height);
    RETURN_IF_ERROR(Try([&] {
      jpeg_start_decompress(&info_);
      while (info_.output_scanline < info_.output_height) {
        uint8_t* row = &image.pixels[info_.output_scanline * row_bytes];
        jpeg_read_scanlines(&info_, &row, 1);
      }
    }));
    if (inks) InksToRgb(image.pixels);
    return image;
  }

 private:
  static JpegReader& From(j_common_ptr info) {
    return *static_cast<JpegReader*>(info->client_data);
  }

  static void OnError(j_common_ptr info) {
    JpegReader& self = From(info);
    info->err->format_message(info, self.message_);
    self.Fail(self.reached_end_ ? kCutShort : self.message_);
  }

  // libjpeg only warns of lost pixels, and paints them grey. Its other
  // warnings are of oddities that real cameras' files have.
  static void OnMessage(j_common_ptr info, int /*level*/) {
    JpegReader& self = From(info);
    switch (info->err->msg_code) {
      case JWRN_JPEG_EOF:
        self.reached_end_ = true;
        if (self.needs_end_marker_) OnError(info);
        break;
      case JWRN_ARITH_BAD_CODE:
      case JWRN_BOGUS_PROGRESSION:
      case JWRN_HIT_MARKER:
      case JWRN_HUFF_BAD_CODE:
      case JWRN_MUST_RESYNC:
        OnError(info);
        break;
      default:
        break;
    }
  }

  // libjpeg would copy each into a list, in time that is quadratic in their
  // number. The marker's first two bytes give its length, which includes them.
  static boolean OnExifMarker(j_decompress_ptr info) {
    JpegReader& self = From(reinterpret_cast<j_common_ptr>(info));
    const uint8_t* bytes = info->src->next_input_byte;
    const size_t left = info->src->bytes_in_buffer;
    const int length = left < 2 ? 2 : std::max(bytes[0] * 256 + bytes[1], 2);
    if (static_cast<size_t>(length) > left) self.Fail(kCutShort);
    const absl::string_view data(reinterpret_cast<const char*>(bytes + 2),
                                 length - 2);
    if (self.exif_.empty() && absl::StartsWith(data, kExifPrefix))
      self.exif_ = data;
    info->src->skip_input_data(info, length);
    return TRUE;
  }

  static void OnProgress(j_common_ptr info) {
    JpegReader& self = From(info);
    if (self.info_.input_scan_number > kMaxScans) self.Fail("too many scans");
  }

  // A failure jumps out of `calls`, so no local there may need destroying.
  absl::Status Try(absl::FunctionRef<void()> calls) {
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): C frames lie between.
    if (setjmp(jump_) != 0) return absl::InvalidArgumentError(failure_);
    calls();
    return absl::OkStatus();
  }

  [[noreturn]] void Fail(const char* cause) {
    failure_ = cause;
    // NOLINTNEXTLINE(modernize-avoid-setjmp-longjmp): C frames lie between.
    std::longjmp(jump_, 1);
  }

  const absl::string_view file_;
  absl::string_view exif_;
  jpeg_decompress_struct info_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {};
  std::jmp_buf jump_ = {};
  char message_[JMSG_LENGTH_MAX] = {};
  const char* failure_ = "";
  // Whether only that marker shows that no pixels are missing.
  bool needs_end_marker_ = true;
  bool reached_end_ = false;
};

}  // namespace

const Codec kJpegCodec = {
    .measure =
        [](absl::string_view file) { return JpegReader(file).ReadHeader(); },
    .decode = [](absl::string_view file) { return JpegReader(file).ReadAll(); },
};

}  // namespace motley
