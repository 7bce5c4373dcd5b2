#include "cli/input_files.h"

#include <fcntl.h>

#include <cstddef>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/file_descriptor.h"
#include "base/input.h"
#include "base/status.h"
#include "base/units.h"
#include "model/tokenizer/utf8.h"

namespace motley {
namespace {

absl::Status NotText(absl::string_view encoding, size_t at) {
  return absl::InvalidArgumentError(absl::StrFormat(
      "It is not %s text at byte %d. Convert it to UTF-8, for example with "
      "iconv.",
      encoding, at));
}

absl::Status CheckUtf8(absl::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const Utf8Char c = CharAt(text, at);
    if (c.code == 0 || (c.code == 0xFFFD && c.bytes == 1)) {
      return NotText("UTF-8", at);
    }
    at += c.bytes;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ReadInputFile(const std::string& path,
                                          int64_t max_bytes) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return SystemError(path);
  absl::StatusOr<std::string> bytes =
      ReadToEndOrLimit(file.get(), max_bytes, path);
  if (!bytes.ok() || std::ssize(*bytes) <= max_bytes) return bytes;
  return absl::InvalidArgumentError(
      absl::StrFormat("%s passes the limit of %s. Use a smaller file.", path,
                      FormatBytes(max_bytes)));
}

absl::StatusOr<std::string> ToPlainText(std::string bytes) {
  if (std::optional<DecodedUtf16> decoded = DecodeUtf16(bytes)) {
    if (decoded->used_bytes < bytes.size()) {
      return NotText("UTF-16", decoded->used_bytes);
    }
    bytes = std::move(decoded->utf8);
  }
  RETURN_IF_ERROR(CheckUtf8(bytes));
  return absl::StrReplaceAll(absl::StripPrefix(bytes, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace motley
