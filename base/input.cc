#include "base/input.h"

#include <unistd.h>

#include <cerrno>
#include <iterator>

#include "absl/strings/match.h"
#include "base/status.h"
#include "base/units.h"

namespace motley {
namespace {

void AppendAsUtf8(uint32_t code, std::string& text) {
  constexpr uint32_t kLeads[] = {0x00, 0xC0, 0xE0, 0xF0};
  int following = 0;
  for (const uint32_t first : {0x80U, 0x800U, 0x10000U}) {
    if (code >= first) ++following;
  }
  text += static_cast<char>(kLeads[following] | (code >> (6 * following)));
  for (int i = following - 1; i >= 0; --i) {
    text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3FU));
  }
}

}  // namespace

absl::StatusOr<std::string> ReadToEndOrLimit(int fd, int64_t limit_bytes,
                                             absl::string_view what) {
  std::string bytes;
  char buffer[64 * kKiB];
  while (std::ssize(bytes) <= limit_bytes) {
    const ssize_t count = read(fd, buffer, sizeof(buffer));
    if (count == 0) break;
    if (count > 0) bytes.append(buffer, count);
    if (count < 0 && errno != EINTR) return SystemError(what);
  }
  return bytes;
}

// iconv() would load a module of glibc for this, which the tarball does not
// carry.
std::optional<DecodedUtf16> DecodeUtf16(absl::string_view bytes) {
  const bool big_endian = absl::StartsWith(bytes, "\xFE\xFF");
  if (!big_endian && !absl::StartsWith(bytes, "\xFF\xFE")) return std::nullopt;
  const auto unit_at = [&](size_t place) {
    const uint32_t a = static_cast<unsigned char>(bytes[place]);
    const uint32_t b = static_cast<unsigned char>(bytes[place + 1]);
    return big_endian ? (a << 8) | b : (b << 8) | a;
  };
  DecodedUtf16 decoded;
  size_t at = 2;
  for (; at + 2 <= bytes.size(); at += 2) {
    uint32_t code = unit_at(at);
    if (code >= 0xD800 && code < 0xE000) {  // Half of a surrogate pair.
      const uint32_t low = at + 4 <= bytes.size() ? unit_at(at + 2) : 0;
      if (code >= 0xDC00 || low < 0xDC00 || low >= 0xE000) break;
      code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
      at += 2;
    }
    AppendAsUtf8(code, decoded.utf8);
  }
  decoded.used_bytes = at;
  return decoded;
}

bool JsonNestsDeeperThan(int levels, absl::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '[' || c == '{') {
      if (++depth > levels) return true;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return false;
}

}  // namespace motley
