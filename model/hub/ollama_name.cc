#include "model/hub/ollama_name.h"

#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace motley::hub {
namespace {

constexpr size_t kMaxPartBytes = 80;  // Ollama's own limit, but for a host.
constexpr size_t kMaxHostBytes = 350;

bool IsPart(absl::string_view part, absl::string_view marks,
            size_t max_bytes = kMaxPartBytes) {
  const auto may_begin = [](char c) {
    return absl::ascii_isalnum(c) || c == '_';
  };
  return !part.empty() && part.size() <= max_bytes && may_begin(part[0]) &&
         absl::c_all_of(part, [&](char c) {
           return may_begin(c) || absl::StrContains(marks, c);
         });
}

// Takes off what leads up to the name. Returns whether that was Ollama's site.
bool ConsumeSite(absl::string_view& text) {
  text = absl::StripPrefix(absl::StripAsciiWhitespace(text), "https://");
  for (const absl::string_view site : {"ollama.com", kOllamaRegistry}) {
    if (absl::StartsWithIgnoreCase(text, absl::StrCat(site, "/"))) {
      text.remove_prefix(site.size() + 1);
      return true;
    }
  }
  return false;
}

}  // namespace

std::string OllamaName::ToString() const {
  std::string name = absl::StrCat(model, ":", tag);
  if (host != kOllamaRegistry) return absl::StrCat(host, "/", owner, "/", name);
  if (absl::EqualsIgnoreCase(owner, "library")) return name;
  return absl::StrCat(owner, "/", name);
}

std::string OllamaName::ForPull() const {
  const std::string name = ToString();
  const bool ambiguous = host == kOllamaRegistry && !IsOnlyOllamaName(name);
  return absl::StrCat(ambiguous ? "ollama.com/" : "", name);
}

std::optional<OllamaName> ParseOllamaName(absl::string_view text) {
  const size_t most_parts = ConsumeSite(text) ? 2 : 3;
  const std::vector<absl::string_view> parts = absl::StrSplit(text, '/');
  if (parts.size() > most_parts) return std::nullopt;
  OllamaName name;
  if (parts.size() == 3) name.host = std::string(parts[0]);
  if (parts.size() >= 2) name.owner = std::string(parts[parts.size() - 2]);
  const absl::string_view last = parts.back();
  const size_t colon = last.find(':');
  name.model = std::string(last.substr(0, colon));
  if (colon != absl::string_view::npos) {
    name.tag = std::string(last.substr(colon + 1));
  }
  if (IsPart(name.host, "-.:", kMaxHostBytes) && IsPart(name.owner, "-") &&
      IsPart(name.model, "-.") && IsPart(name.tag, "-.")) {
    return name;
  }
  return std::nullopt;
}

bool IsOnlyOllamaName(absl::string_view text) {
  if (!ParseOllamaName(text)) return false;
  return ConsumeSite(text) || (!absl::StrContains(text, '/') &&
                               !absl::EndsWithIgnoreCase(text, ".gguf"));
}

}  // namespace motley::hub
