#include "coordinator/api/text_filters.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

namespace motley {
namespace {

constexpr char kReplacement[] = "\xEF\xBF\xBD";

// The length of the character that `lead` begins, or 0 if it begins none.
size_t CharacterBytes(uint8_t lead) {
  if (lead < 0x80) return 1;
  if (lead < 0xC2) return 0;
  if (lead < 0xE0) return 2;
  if (lead < 0xF0) return 3;
  return lead < 0xF5 ? 4 : 0;
}

// Whether `byte` may follow `start`, the beginning of a character.
bool Continues(absl::string_view start, uint8_t byte) {
  if (byte < 0x80 || byte > 0xBF) return false;
  if (start == "\xE0") return byte >= 0xA0;  // Not overlong.
  if (start == "\xED") return byte <= 0x9F;  // Not a surrogate.
  if (start == "\xF0") return byte >= 0x90;  // Not overlong.
  if (start == "\xF4") return byte <= 0x8F;  // Not beyond U+10FFFF.
  return true;
}

}  // namespace

std::string Utf8Filter::Push(absl::string_view bytes) {
  std::string text;
  for (const char byte : bytes) {
    if (!held_.empty() && !Continues(held_, byte)) text += Flush();
    held_ += byte;
    const size_t length = CharacterBytes(held_.front());
    if (length == 0) {
      text += Flush();
    } else if (held_.size() == length) {
      text += held_;
      held_.clear();
    }
  }
  return text;
}

std::string Utf8Filter::Flush() {
  return std::exchange(held_, {}).empty() ? "" : kReplacement;
}

std::string ToValidUtf8(absl::string_view bytes) {
  Utf8Filter filter;
  std::string text = filter.Push(bytes);
  return text += filter.Flush();
}

size_t StopFilter::Search::Advance(size_t length, char byte) const {
  while (length > 0 && stop[length] != byte) length = borders[length - 1];
  return stop[length] == byte ? length + 1 : 0;
}

StopFilter::StopFilter(absl::Span<const std::string> stops) {
  for (const std::string& stop : stops) {
    if (stop.empty()) continue;
    Search search = {.stop = stop, .borders = {0}};
    for (size_t i = 1; i < stop.size(); ++i) {
      search.borders.push_back(search.Advance(search.borders.back(), stop[i]));
    }
    searches_.push_back(std::move(search));
  }
  std::ranges::sort(searches_, std::greater(),
                    [](const Search& search) { return search.stop.size(); });
}

std::string StopFilter::Push(absl::string_view text) {
  if (match_) return "";
  for (const char byte : text) {
    held_ += byte;
    for (Search& search : searches_) {
      search.matched = search.Advance(search.matched, byte);
      if (search.matched == search.stop.size()) {
        match_ = search.stop;
        held_.resize(held_.size() - search.matched);
        return Flush();
      }
    }
  }
  size_t keep = 0;
  for (const Search& search : searches_) keep = std::max(keep, search.matched);
  std::string released = held_.substr(0, held_.size() - keep);
  held_.erase(0, released.size());
  return released;
}

std::string StopFilter::Flush() { return std::exchange(held_, {}); }

}  // namespace motley
