#include "model/tokenizer/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>

namespace motley {
namespace {

constexpr size_t kMaxCharBytes = 4;
constexpr Utf8Char kInvalidByte = {0xFFFD, 1};

}  // namespace

Utf8Char MultibyteCharAt(absl::string_view text, size_t at) {
  int32_t code = 0;
  const utf8proc_ssize_t bytes =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data() + at),
                       static_cast<utf8proc_ssize_t>(text.size() - at), &code);
  if (bytes <= 0) return kInvalidByte;
  return {static_cast<char32_t>(code), static_cast<size_t>(bytes)};
}

Utf8Char CharBefore(absl::string_view text, size_t end) {
  for (size_t bytes = 1; bytes <= std::min(end, kMaxCharBytes); ++bytes) {
    if ((static_cast<uint8_t>(text[end - bytes]) & 0xC0) == 0x80) continue;
    const Utf8Char c = CharAt(text, end - bytes);
    return c.bytes == bytes ? c : kInvalidByte;
  }
  return kInvalidByte;
}

size_t CountChars(absl::string_view text) {
  size_t count = 0;
  for (size_t at = 0; at < text.size(); at += CharAt(text, at).bytes) ++count;
  return count;
}

std::string ToUtf8(char32_t code) {
  std::string bytes(kMaxCharBytes, '\0');
  bytes.resize(utf8proc_encode_char(static_cast<int32_t>(code),
                                    reinterpret_cast<uint8_t*>(bytes.data())));
  return bytes;
}

bool IsWhitespace(char32_t code) {
  if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
  const auto category = utf8proc_category(static_cast<int32_t>(code));
  return code == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

}  // namespace motley
