#include "coordinator/chat/jinja/text.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/str_cat.h"

namespace motley::jinja {
namespace {

constexpr char kLiteral = static_cast<char>(Origin::kLiteral);
constexpr char kMarkup = static_cast<char>(Origin::kMarkup);

}  // namespace

Text::Text(Budget& budget, absl::string_view bytes, Origin origin)
    : memory_(budget) {
  Append(bytes, origin);
}

Origin Text::CombinedOrigin() const {
  return origins_.find(kLiteral) == std::string::npos ? Origin::kMarkup
                                                      : Origin::kLiteral;
}

void Text::Append(absl::string_view bytes, Origin origin) {
  if (!MakeRoom(bytes.size())) return;
  bytes_.append(bytes.data(), bytes.size());
  origins_.append(bytes.size(), static_cast<char>(origin));
}

void Text::Append(const Text& other, ByteRange range) {
  const size_t bytes = range.end - range.begin;
  if (!MakeRoom(bytes)) return;
  bytes_.append(other.bytes_, range.begin, bytes);
  origins_.append(other.origins_, range.begin, bytes);
}

Text Text::Part(ByteRange range) const {
  Text part(budget());
  part.Append(*this, range);
  return part;
}

PromptText Text::ToPrompt() const {
  PromptText prompt = PromptText::Markup(bytes_);
  for (size_t begin = origins_.find(kLiteral); begin < size();) {
    const size_t end = std::min(origins_.find(kMarkup, begin), size());
    prompt.literal.push_back({begin, end});
    begin = origins_.find(kLiteral, end);
  }
  return prompt;
}

bool Text::MakeRoom(size_t bytes) {
  const int64_t limit = budget().limits().string_bytes;
  if (static_cast<int64_t>(size() + bytes) > limit) {
    budget().Exceed(absl::StrCat(FormatBytes(limit), " of text"));
  }
  return memory_.Grow(2 * static_cast<int64_t>(bytes));
}

}  // namespace motley::jinja
