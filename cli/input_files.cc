#include "cli/input_files.h"

#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <cstddef>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/file_descriptor.h"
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

absl::StatusOr<std::string> FromUtf16(std::string bytes) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) return NotText("UTF-8", 0);
  std::string text(2 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv(converter, &in, &unread, &out, &room);
  iconv_close(converter);
  if (unread > 0) return NotText("UTF-16", bytes.size() - unread);
  text.resize(text.size() - room);
  return text;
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
  std::string bytes;
  char buffer[64 * kKiB];
  while (std::ssize(bytes) <= max_bytes) {
    const ssize_t count = read(file.get(), buffer, sizeof(buffer));
    if (count == 0) return bytes;
    if (count < 0) return SystemError(path);
    bytes.append(buffer, count);
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("%s passes the limit of %s. Use a smaller file.", path,
                      FormatBytes(max_bytes)));
}

absl::StatusOr<std::string> ToPlainText(std::string bytes) {
  if (absl::StartsWith(bytes, "\xFF\xFE") ||
      absl::StartsWith(bytes, "\xFE\xFF")) {
    ASSIGN_OR_RETURN(bytes, FromUtf16(std::move(bytes)));
  }
  RETURN_IF_ERROR(CheckUtf8(bytes));
  return absl::StrReplaceAll(absl::StripPrefix(bytes, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace motley
