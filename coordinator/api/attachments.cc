#include "coordinator/api/attachments.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <random>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "coordinator/api/url_escapes.h"

namespace motley {
namespace {

constexpr int kIndexDigits = 3;

std::optional<std::string> FromUntidyBase64(absl::string_view text) {
  std::string tidy = UnescapeUrl(text);
  // Abseil would take it for padding.
  if (absl::StrContains(tidy, '.')) return std::nullopt;
  std::ranges::replace(tidy, '-', '+');
  std::ranges::replace(tidy, '_', '/');
  std::erase_if(tidy, absl::ascii_isspace);
  tidy.erase(tidy.find_last_not_of('=') + 1);
  std::string bytes;
  if (!absl::Base64Unescape(tidy, &bytes)) return std::nullopt;
  return bytes;
}

PromptText Slice(const PromptText& text, size_t begin, size_t end) {
  PromptText slice = PromptText::Markup(text.bytes.substr(begin, end - begin));
  for (const ByteRange& range : text.literal) {
    const size_t from = std::max(range.begin, begin);
    const size_t to = std::min(range.end, end);
    if (from < to) slice.literal.push_back({from - begin, to - begin});
  }
  return slice;
}

}  // namespace

std::string NewMark() {
  std::random_device random;
  return absl::StrFormat("%010u%010u%010u", random(), random(), random());
}

absl::StatusOr<std::string> ReadInlineFile(absl::string_view text,
                                           absl::string_view name) {
  text = absl::StripAsciiWhitespace(text);
  // The media type is often wrong, so only the bytes say what they are.
  const bool is_data_url = absl::StartsWithIgnoreCase(text, "data:");
  if (is_data_url) text.remove_prefix(text.find(',') + 1);
  std::optional<std::string> bytes = FromUntidyBase64(text);
  if (bytes) return *std::move(bytes);
  return absl::InvalidArgumentError(absl::StrCat(
      name,
      is_data_url ? " is not valid base64."
                  : " holds no image, and this server neither fetches URLs "
                    "nor opens files.",
      " Send the whole file, as in \"data:image/png;base64,iVBORw0KGgo...\"."));
}

absl::StatusOr<std::string> Attachments::Add(File file) {
  if (files_.size() == kMaxImages) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "The request has more than %d images. Leave out the oldest.",
        kMaxImages));
  }
  if (stem_.empty()) stem_ = NewMark();
  files_.push_back(std::move(file));
  return absl::StrFormat("%s%0*d", stem_, kIndexDigits, files_.size() - 1);
}

absl::StatusOr<std::string> Attachments::AddInline(absl::string_view text,
                                                   absl::string_view field) {
  File file = {.name = absl::StrCat("`", field, "`")};
  ASSIGN_OR_RETURN(file.bytes, ReadInlineFile(text, file.name));
  return Add(std::move(file));
}

std::string Attachments::Join(absl::Span<const std::string> parts) const {
  std::string joined;
  bool after_text = false;
  for (const std::string& part : parts) {
    const bool is_mark = !empty() && absl::StartsWith(part, stem_);
    absl::StrAppend(&joined, after_text && !is_mark ? "\n" : "", part);
    after_text = !is_mark && (after_text || !part.empty());
  }
  return joined;
}

Attachments::Cut Attachments::CutAtMarks(const PromptText& text) const {
  const absl::string_view bytes = text.bytes;
  Cut cut;
  size_t begin = 0;
  for (size_t at = empty() ? bytes.npos : bytes.find(stem_); at != bytes.npos;
       at = bytes.find(stem_, at + stem_.size())) {
    const absl::string_view digits =
        bytes.substr(at + stem_.size(), kIndexDigits);
    size_t index = 0;
    if (at < begin || !absl::SimpleAtoi(digits, &index) ||
        index >= files_.size()) {
      continue;
    }
    cut.texts.push_back(Slice(text, begin, at));
    cut.files.push_back(&files_[index]);
    begin = at + stem_.size() + digits.size();
  }
  cut.texts.push_back(Slice(text, begin, bytes.size()));
  return cut;
}

}  // namespace motley
