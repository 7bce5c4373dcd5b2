#include "coordinator/chat/reply/call_reader.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "coordinator/chat/reply/loose_json.h"
#include "coordinator/chat/reply/scanner.h"

namespace motley {
namespace {

constexpr absl::string_view kFunctionCloser = "</function>";
constexpr absl::string_view kParameterCloser = "</parameter>";
constexpr size_t kMaxNameBytes = 256;

absl::string_view Unquoted(absl::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const bool quoted = text.size() >= 2 && text.front() == text.back() &&
                      (text.front() == '"' || text.front() == '\'');
  return quoted ? text.substr(1, text.size() - 2) : text;
}

// Reads <TAG=NAME> or <TAG name="NAME">, and returns the name. If there is
// none, it stays and returns an empty one.
absl::string_view ReadNamedTag(Scanner& in, absl::string_view opener) {
  const size_t begin = in.at();
  if (in.Take(opener) && (in.Take("=") || in.Take(" name="))) {
    size_t length = 0;
    const absl::string_view name = Unquoted(in.TakeWhile([&length](char c) {
      return c != '>' && c != '<' && c != '\n' && ++length <= kMaxNameBytes;
    }));
    if (!name.empty() && in.Take(">")) return name;
  }
  in.MoveTo(begin);
  return "";
}

absl::string_view PeekNamedTag(Scanner& in, absl::string_view opener) {
  const size_t begin = in.at();
  const absl::string_view name = ReadNamedTag(in, opener);
  in.MoveTo(begin);
  return name;
}

bool SeesEndOfFunction(Scanner& in) {
  return in.Sees(kFunctionCloser) || in.Sees(kCallCloser) ||
         in.Sees(kCallOpener) || in.AtEnd();
}

// Skips whitespace. Returns whether what follows can follow a parameter.
bool CallGoesOn(Scanner& in) {
  in.SkipSpace();
  return SeesEndOfFunction(in) || !PeekNamedTag(in, "<parameter").empty();
}

// Skips whitespace, and closing tags that close nothing.
void SkipStrayTags(Scanner& in) {
  while (true) {
    in.SkipSpace();
    const size_t begin = in.at();
    if (SeesEndOfFunction(in) || !in.Take("</")) return;
    in.TakeWhile([](char c) { return absl::ascii_isalnum(c) || c == '_'; });
    if (!in.Take(">")) {
      in.MoveTo(begin);
      return;
    }
  }
}

// A value stands on lines of its own, and those two line breaks are not its.
absl::string_view WithoutFrame(absl::string_view value) {
  if (absl::ConsumePrefix(&value, "\r\n")) {
    return absl::StripSuffix(value, "\r\n");
  }
  return absl::StripSuffix(absl::StripPrefix(value, "\n"), "\n");
}

class CallReader {
 public:
  CallReader(absl::string_view text, bool ended, const ReplyRules& rules)
      : in_(text, ended), rules_(rules) {}

  CallReading Read(bool bare_json) {
    while (in_.Take(kCallOpener)) {
      begun_ = wrapped_ = true;
      in_.SkipSpace();
    }
    const bool tagged = wrapped_ || in_.Take(kPythonTag);
    fenced_ = wrapped_ && (in_.Take("```json") || in_.Take("```"));
    in_.SkipSpace();
    const bool found =
        in_.Sees("<") ? ReadFunction() : (tagged || bare_json) && ReadJson();
    CallReading reading = {.begun = begun_};
    if (found) {
      reading.call = {name_, arguments_.Dump()};
      reading.bytes = SkipClosers();
    }
    reading.starved = in_.starved();
    return reading;
  }

 private:
  // Returns whether a call of that name may stand here.
  bool SetName(absl::string_view name) {
    name_ = std::string(name);
    tool_ = rules_.FindTool(name);
    if (tool_ != nullptr) begun_ = true;
    return !name.empty() && begun_;
  }

  const ValueRange& RangeOf(absl::string_view key) const {
    return tool_ == nullptr ? anything_ : tool_->RangeOf(key);
  }

  // Of two with one key, the later counts.
  void SetArgument(const std::string& key, LooseJson value) {
    value.key = key;
    std::vector<LooseJson>& items = arguments_.items;
    const auto same = std::ranges::find(items, key, &LooseJson::key);
    if (same == items.end()) {
      items.push_back(std::move(value));
    } else {
      *same = std::move(value);
    }
  }

  // `given` is an object, a string that holds one, or nothing.
  bool SetArguments(const LooseJson& given) {
    if (given.type == LooseJson::kString) {
      const std::optional<LooseJson> inner = ParseLooseJson(given.text);
      return inner ? inner->type == LooseJson::kObject && SetArguments(*inner)
                   : given.text.empty();
    }
    if (given.type != LooseJson::kObject) {
      return given.type == LooseJson::kNull ||
             (given.type == LooseJson::kArray && given.items.empty());
    }
    for (const LooseJson& item : given.items) {
      SetArgument(item.key, RangeOf(item.key).Conform(item));
    }
    return true;
  }

  bool ReadJson() {
    if (in_.Take("[")) in_.SkipSpace();
    // The instructions in some templates show doubled braces.
    if (in_.Sees("{{")) in_.Next();
    if (!in_.Sees("{")) return false;
    LooseJson whole;
    const bool complete = ReadLooseJson(in_, whole);
    const LooseJson* inner = whole.Find("function");
    const LooseJson& call =
        inner != nullptr && inner->type == LooseJson::kObject ? *inner : whole;
    const LooseJson* name = call.Find("name");
    if (name == nullptr) name = call.Find("function");
    if (name == nullptr || name->type != LooseJson::kString ||
        !SetName(name->text) || !complete) {
      return false;
    }
    for (const absl::string_view key : {"arguments", "parameters"}) {
      const LooseJson* given = call.Find(key);
      if (given == nullptr) given = whole.Find(key);
      if (given != nullptr) return SetArguments(*given);
    }
    // The arguments, if any, stand beside the name.
    LooseJson beside = {.type = LooseJson::kObject};
    for (const LooseJson& item : call.items) {
      const bool is_label = item.key == "type" && item.text == "function";
      if (&item != name && !is_label) beside.items.push_back(item);
    }
    return (wrapped_ || beside.items.empty()) && SetArguments(beside);
  }

  bool ReadFunction() {
    if (!SetName(ReadNamedTag(in_, "<function"))) return false;
    in_.SkipSpace();
    if (in_.Sees("{")) {
      LooseJson given;
      return ReadLooseJson(in_, given) && SetArguments(given);
    }
    while (true) {
      SkipStrayTags(in_);
      if (SeesEndOfFunction(in_)) {
        // A tag alone at the end of a sentence is only being talked about.
        return wrapped_ || !arguments_.items.empty() || !in_.AtEnd();
      }
      const std::string key(ReadNamedTag(in_, "<parameter"));
      if (key.empty()) return false;
      const size_t begin = in_.at();
      std::optional<absl::string_view> value = ReadValue(key, true);
      if (!value && in_.ended()) {
        in_.MoveTo(begin);
        value = ReadValue(key, false);
      }
      if (!value) return false;
      SetArgument(key, RangeOf(key).Interpret(WithoutFrame(*value)));
    }
  }

  // A value is text with no escapes, so it ends only where the call goes on.
  // With `nesting`, a call that it quotes is passed over.
  std::optional<absl::string_view> ReadValue(absl::string_view key,
                                             bool nesting) {
    const size_t begin = in_.at();
    int depth = 0;
    while (in_.SkipTo('<')) {
      const size_t tag = in_.at();
      const absl::string_view value = in_.Since(begin);
      if (nesting && in_.Sees("<function=")) {
        ++depth;
      } else if (depth > 0) {
        if (in_.Sees(kFunctionCloser)) --depth;
      } else if (TakeEndOfValue(key, value)) {
        return value;
      }
      in_.MoveTo(tag + 1);
    }
    return std::nullopt;
  }

  bool TakeEndOfValue(absl::string_view key, absl::string_view value) {
    const bool starts_line = absl::EndsWith(value, "\n");
    if (in_.Take(kParameterCloser)) {
      // Further closing tags in mid-line are rather those of an XML document.
      if (starts_line || !absl::StartsWith(value, "\n")) SkipStrayTags(in_);
      return CallGoesOn(in_);
    }
    // The model may have named that tag after the parameter, or left it out.
    const size_t tag = in_.at();
    if (in_.Take("</") && in_.Take(key) && in_.Take(">") && CallGoesOn(in_) &&
        !absl::StrContains(value, absl::StrCat("<", key))) {
      return true;
    }
    in_.MoveTo(tag);
    if (in_.Take(kFunctionCloser)) {
      in_.SkipSpace();
      const bool last = in_.Sees(kCallCloser) || in_.AtEnd();
      in_.MoveTo(tag);
      return last;
    }
    if (!starts_line || tool_ == nullptr) return false;
    const absl::string_view next = PeekNamedTag(in_, "<parameter");
    return next != key && arguments_.Find(next) == nullptr &&
           absl::c_any_of(tool_->parameters, [next](const auto& parameter) {
             return !next.empty() && parameter.name == next;
           });
  }

  // Returns where the call ends: after what closes it, or parts it from the
  // next, however much of that there is.
  size_t SkipClosers() {
    size_t end = in_.at();
    bool inside = true;
    while (true) {
      in_.SkipSpace();
      if (in_.Take(kCallCloser)) {
        inside = false;
      } else if (!in_.Take(kFunctionCloser) && !in_.Take(kParameterCloser) &&
                 !(inside && TakePunctuation())) {
        const bool cut_in_tag = !in_.ended() && !in_.rest().empty() &&
                                absl::StartsWith(kCallCloser, in_.rest());
        return cut_in_tag ? in_.at() + in_.rest().size() : end;
      }
      end = in_.at();
    }
  }

  bool TakePunctuation() {
    return in_.Take("}") || in_.Take("]") || in_.Take(",") || in_.Take(";") ||
           (fenced_ && in_.Take("```"));
  }

  Scanner in_;
  const ReplyRules& rules_;
  const ValueRange anything_;
  bool wrapped_ = false;  // In <tool_call>.
  bool fenced_ = false;   // In a Markdown block inside that.
  bool begun_ = false;
  std::string name_;
  const Tool* tool_ = nullptr;
  LooseJson arguments_ = {.type = LooseJson::kObject};
};

}  // namespace

CallReading ReadCall(absl::string_view text, bool ended, bool bare_json,
                     const ReplyRules& rules) {
  return CallReader(text, ended, rules).Read(bare_json);
}

}  // namespace motley
