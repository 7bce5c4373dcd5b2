#include "coordinator/chat/jinja/print.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "coordinator/chat/jinja/operators.h"
#include "model/tokenizer/utf8.h"

namespace motley::jinja {
namespace {

// `escape` returns what to write for a character, or "" to leave it as it is.
void AppendEscaped(const Text& text,
                   absl::FunctionRef<std::string(char32_t)> escape, Text& out) {
  size_t copied = 0;
  out.budget().Spend(text.size() / 4);
  for (size_t at = 0; at < text.size() && out.budget().ok();) {
    const Utf8Char c = CharAt(text.bytes(), at);
    if (const std::string escaped = escape(c.code); !escaped.empty()) {
      out.Append(text, {copied, at});
      out.Append(escaped, text.origin(at));
      copied = at + c.bytes;
    }
    at += c.bytes;
  }
  out.Append(text, {copied, text.size()});
}

// The escapes that Python and JSON have in common.
std::string CommonEscape(char32_t code, char quote) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  if (code == '\\') return "\\\\";
  return code == static_cast<char32_t>(quote) ? std::string{'\\', quote} : "";
}

std::string UnicodeEscape(uint32_t code) {
  return absl::StrCat("\\u", absl::Hex(code, absl::kZeroPad4));
}

std::string PythonEscape(uint32_t code, char quote) {
  std::string escaped = CommonEscape(code, quote);
  const auto category = utf8proc_category(static_cast<int32_t>(code));
  // Separators and controls come last among the categories.
  const bool printable = code == ' ' || (category != UTF8PROC_CATEGORY_CN &&
                                         category < UTF8PROC_CATEGORY_ZS);
  if (printable || !escaped.empty()) return escaped;
  if (code <= 0xFF)
    return absl::StrCat("\\x", absl::Hex(code, absl::kZeroPad2));
  if (code <= 0xFFFF) return UnicodeEscape(code);
  return absl::StrCat("\\U", absl::Hex(code, absl::kZeroPad8));
}

std::string JsonEscape(char32_t code, bool ensure_ascii) {
  std::string escaped = CommonEscape(code, '"');
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  const bool allowed = code >= ' ' && (code <= '~' || !ensure_ascii);
  if (allowed || !escaped.empty()) return escaped;
  if (code <= 0xFFFF) return UnicodeEscape(code);
  return UnicodeEscape(0xD800 + ((code - 0x10000) >> 10)) +
         UnicodeEscape(0xDC00 + (code & 0x3FF));
}

std::string HtmlEscape(char32_t code) {
  if (code == '&') return "&amp;";
  if (code == '<') return "&lt;";
  if (code == '>') return "&gt;";
  if (code == '"') return "&#34;";
  return code == '\'' ? "&#39;" : "";
}

void AppendQuoted(const Text& text, Text& out) {
  const bool prefers_double = absl::StrContains(text.bytes(), '\'') &&
                              !absl::StrContains(text.bytes(), '"');
  const absl::string_view quote = prefers_double ? "\"" : "'";
  out.Append(quote);
  AppendEscaped(
      text, [&](char32_t code) { return PythonEscape(code, quote[0]); }, out);
  out.Append(quote);
}

void AppendListRepr(const List& list, Text& out) {
  constexpr std::pair<const char*, const char*> kBrackets[] = {
      {"[", "]"},
      {"(", ")"},
      {"dict_keys([", "])"},
      {"dict_values([", "])"},
      {"dict_items([", "])"},
      {"<generator [", "]>"}};
  const auto [open, close] = kBrackets[static_cast<int>(list.kind())];
  out.Append(open);
  for (size_t i = 0; i < list.size() && out.budget().ok(); ++i) {
    if (i > 0) out.Append(", ");
    AppendRepr(list[i], out);
  }
  if (list.kind() == ListKind::kTuple && list.size() == 1) out.Append(",");
  out.Append(close);
}

void AppendDictRepr(const Dict& dict, Text& out) {
  out.Append("{");
  const char* separator = "";
  for (const auto& [key, value] : dict) {
    if (!out.budget().ok()) return;
    out.Append(std::exchange(separator, ", "));
    AppendRepr(key, out);
    out.Append(": ");
    AppendRepr(value, out);
  }
  out.Append("}");
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void Write(const Value& value) {
    if (value.is(Kind::kString)) {
      out_.Append("\"");
      AppendEscaped(
          value.text(),
          [&](char32_t code) { return JsonEscape(code, style_.ensure_ascii); },
          out_);
      out_.Append("\"");
    } else if (value.is(Kind::kList) && value.list().has_indices()) {
      const List& list = value.list();
      WriteItems("[", "]", list.size(), [&](size_t i) { Write(list[i]); });
    } else if (value.is(Kind::kDict)) {
      WriteObject(value.dict());
    } else {
      WriteScalar(value);
    }
  }

 private:
  void WriteScalar(const Value& value) {
    if (value.is(Kind::kNone)) {
      out_.Append("null");
    } else if (value.is(Kind::kBool)) {
      out_.Append(value.Truth() ? "true" : "false");
    } else if (!value.is_number()) {
      Cannot(out_.budget(), "make JSON of", value);
    } else if (std::isnan(value.number())) {
      out_.Append("NaN");
    } else if (std::isinf(value.number())) {
      out_.Append(value.number() > 0 ? "Infinity" : "-Infinity");
    } else {
      out_.Append(value.Digits());
    }
  }

  void WriteObject(const Dict& dict) {
    std::vector<const std::pair<Value, Value>*> entries;
    for (const auto& entry : dict) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::ranges::stable_sort(entries, [&](const auto* a, const auto* b) {
        return std::is_lt(Order(out_.budget(), a->first, b->first));
      });
    }
    WriteItems("{", "}", entries.size(), [&](size_t i) {
      const auto& [key, value] = *entries[i];
      if (key.is(Kind::kString)) {
        Write(key);
      } else {
        out_.Append("\"");
        WriteScalar(key);
        out_.Append("\"");
      }
      out_.Append(*style_.key_separator);
      Write(value);
    });
  }

  void WriteItems(absl::string_view open, absl::string_view close, size_t count,
                  absl::FunctionRef<void(size_t)> write_item) {
    out_.Append(open);
    ++level_;
    for (size_t i = 0; i < count && out_.budget().ok(); ++i) {
      if (i > 0) out_.Append(*style_.item_separator);
      StartLine();
      write_item(i);
    }
    --level_;
    if (count > 0) StartLine();
    out_.Append(close);
  }

  void StartLine() {
    if (style_.indent == nullptr) return;
    out_.Append("\n");
    for (int i = 0; i < level_; ++i) out_.Append(*style_.indent);
  }

  const JsonStyle& style_;
  Text& out_;
  int level_ = 0;
};

}  // namespace

void AppendString(const Value& value, Text& out) {
  if (value.is(Kind::kString)) {
    out.Append(value.text());
  } else if (!value.is(Kind::kUndefined)) {
    AppendRepr(value, out);
  }
}

void AppendRepr(const Value& value, Text& out) {
  switch (value.kind()) {
    case Kind::kUndefined:
      return out.Append("Undefined");
    case Kind::kNone:
      return out.Append("None");
    case Kind::kBool:
      return out.Append(value.Truth() ? "True" : "False");
    case Kind::kInt:
    case Kind::kFloat:
      return out.Append(value.Digits());
    case Kind::kString:
      if (value.is_safe()) out.Append("Markup(");
      AppendQuoted(value.text(), out);
      if (value.is_safe()) out.Append(")");
      return;
    case Kind::kList:
      return AppendListRepr(value.list(), out);
    case Kind::kDict:
      return AppendDictRepr(value.dict(), out);
    default:
      return out.Append(absl::StrCat("<", value.Describe(), ">"));
  }
}

Value ToString(Budget& budget, const Value& value) {
  if (value.is(Kind::kString)) return value;
  Text text(budget);
  AppendString(value, text);
  return text;
}

Value EscapeHtml(Budget& budget, const Value& value) {
  if (value.is_safe()) return value;
  Text escaped(budget);
  AppendEscaped(ToString(budget, value).text(), HtmlEscape, escaped);
  return Value(std::move(escaped)).AsSafe();
}

void AppendJson(const Value& value, const JsonStyle& style, Text& out) {
  JsonWriter(style, out).Write(value);
}

}  // namespace motley::jinja
