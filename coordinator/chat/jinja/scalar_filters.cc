// The filters that take one string or number, or any value as a whole.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "coordinator/chat/jinja/access.h"
#include "coordinator/chat/jinja/builtins.h"
#include "coordinator/chat/jinja/format.h"
#include "coordinator/chat/jinja/operators.h"
#include "coordinator/chat/jinja/print.h"
#include "coordinator/chat/jinja/string_algorithms.h"

namespace motley::jinja {
namespace {

Value Stringify(const Call& call) {
  return ToString(call.budget, call.subject);
}

template <Casing kCasing>
Value RecaseFilter(const Call& call) {
  return Recase(Stringify(call).text(), kCasing);
}

Value Trim(const Call& call) {
  return Strip(Stringify(call).text(), Side::kBoth, call.Get(0, "chars"));
}

Value Center(const Call& call) {
  return Pad(Stringify(call).text(), Side::kBoth, call.Int(0, "width", 80),
             Text(call.budget, " "));
}

Value ReplaceFilter(const Call& call) {
  const bool all = call.Get(2, "count").is(Kind::kNone);
  return Replace(Stringify(call).text(),
                 ToString(call.budget, call.Required(0, "old")).text(),
                 ToString(call.budget, call.Required(1, "new")).text(),
                 all ? -1 : call.Int(2, "count", -1));
}

// An indent is a string, or a number of spaces.
Value IndentOf(Budget& budget, const Value& indent) {
  if (indent.is(Kind::kString)) return indent;
  if (!indent.is_integer()) Cannot(budget, "indent by", indent);
  return Repeat(Text(budget, " "), indent.integer());
}

Value Indent(const Call& call) {
  if (!call.subject.is(Kind::kString)) {
    return Cannot(call.budget, "indent", call.subject);
  }
  const Value indent =
      IndentOf(call.budget, call.Get(0, "width", Value::Int(4)));
  const bool indents_blank = call.Flag(2, "blank");
  Text ended(call.budget);
  ended.Append(call.subject.text());
  ended.Append("\n");
  const List lines = SplitLines(ended, /*keep_ends=*/false);
  Text out(call.budget);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) out.Append("\n");
    if (i == 0 ? call.Flag(1, "first") : indents_blank || lines[i].Truth()) {
      out.Append(indent.text());
    }
    out.Append(lines[i].text());
  }
  return out;
}

Value Format(const Call& call) {
  if (!call.named.empty()) {
    return FormatWithPercent(Stringify(call).text(), DictOfArguments(call));
  }
  List arguments(call.budget, ListKind::kTuple);
  for (const Value& argument : call.positional) arguments.Add(argument);
  return FormatWithPercent(Stringify(call).text(), std::move(arguments));
}

// Not Jinja's own, which escapes HTML, but that of transformers.
Value ToJson(const Call& call) {
  Value indent = call.Get(1, "indent");
  const bool indents = !indent.is(Kind::kNone);
  if (indents) indent = IndentOf(call.budget, indent);
  Value item_separator = Text(call.budget, indents ? "," : ", ");
  Value key_separator = Text(call.budget, ": ");
  if (const Value given = call.Get(2, "separators"); !given.is(Kind::kNone)) {
    item_separator = GetItem(call.budget, given, Value::Int(0));
    key_separator = GetItem(call.budget, given, Value::Int(1));
    if (!item_separator.is(Kind::kString) || !key_separator.is(Kind::kString)) {
      return Failure(call.budget, "'separators' must be two strings");
    }
  }
  Text out(call.budget);
  AppendJson(call.subject,
             {.ensure_ascii = call.Flag(0, "ensure_ascii"),
              .sort_keys = call.Flag(3, "sort_keys"),
              .indent = indents ? &indent.text() : nullptr,
              .item_separator = &item_separator.text(),
              .key_separator = &key_separator.text()},
             out);
  return out;
}

Value Default(const Call& call) {
  const bool missing = call.subject.is(Kind::kUndefined) ||
                       (call.Flag(1, "boolean") && !call.subject.Truth());
  return missing ? call.Get(0, "default_value", Text(call.budget))
                 : call.subject;
}

// The subject's text as a number would be read from it.
std::string NumberText(const Value& subject) {
  const absl::string_view bytes = subject.text().bytes();
  const ByteRange kept = StripSpace(bytes, Side::kBoth);
  std::string text(bytes.substr(kept.begin, kept.end - kept.begin));
  if (!text.empty() && text.front() != '_' && text.back() != '_') {
    std::erase(text, '_');
  }
  return text;
}

std::optional<double> ReadFloat(const Call& call) {
  const Value& subject = call.subject;
  if (subject.is_number()) return subject.number();
  if (subject.is(Kind::kUndefined)) {
    Cannot(call.budget, "make a number of", subject);
  }
  double number = 0;
  if (subject.is(Kind::kString) &&
      absl::SimpleAtod(NumberText(subject), &number)) {
    return number;
  }
  return std::nullopt;
}

Value Float(const Call& call) {
  const std::optional<double> number = ReadFloat(call);
  return number ? Value::Float(*number)
                : call.Get(0, "default", Value::Float(0));
}

Value Int(const Call& call) {
  if (call.subject.is_integer()) return Value::Int(call.subject.integer());
  const int64_t base = call.Int(1, "base", 10);
  if (call.subject.is(Kind::kString) && base >= 2 && base <= 36) {
    const std::string text = NumberText(call.subject);
    absl::string_view digits = text;
    if (base == 16) absl::ConsumePrefix(&digits, "0x");
    int64_t integer = 0;
    const char* const end = digits.data() + digits.size();
    const auto read = std::from_chars(digits.data(), end, integer, base);
    if (read.ec == std::errc() && read.ptr == end) return Value::Int(integer);
  }
  const std::optional<double> number = ReadFloat(call);
  if (!number || !std::isfinite(*number)) {
    return call.Get(0, "default", Value::Int(0));
  }
  if (std::abs(*number) >= 0x1p63) {
    return Failure(call.budget, "an integer does not fit in 64 bits");
  }
  return Value::Int(static_cast<int64_t>(*number));
}

Value Abs(const Call& call) {
  const Value& subject = call.subject;
  if (!subject.is_number()) {
    return Cannot(call.budget, "take the size of", subject);
  }
  return Apply(call.budget, Operator::kMultiply, subject,
               Value::Int(std::signbit(subject.number()) ? -1 : 1));
}

Value Round(const Call& call) {
  const Value& subject = call.subject;
  if (!subject.is_number()) return Cannot(call.budget, "round", subject);
  const int64_t places = call.Int(0, "precision", 0);
  if (places < 0 || places > 100) {
    return Failure(call.budget, "'precision' must be from 0 to 100");
  }
  const Value method = call.Get(1, "method", Text(call.budget, "common"));
  const absl::string_view name =
      method.is(Kind::kString) ? method.text().bytes() : "";
  if (name == "ceil" || name == "floor") {
    const double scale = std::pow(10, places);
    const double scaled = subject.number() * scale;
    // Python goes by way of an integer, so adding zero drops the sign of -0.
    return Value::Float(
        (name == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale +
        0.0);
  }
  if (name != "common") {
    return Failure(call.budget, "'method' must be common, ceil or floor");
  }
  if (subject.is_integer()) return Value::Int(subject.integer());
  // Printing rounds the exact value, which scaling would not.
  const std::string digits =
      absl::StrFormat("%.*f", static_cast<int>(places), subject.number());
  double rounded = 0;
  call.budget.Spend(digits.size());
  return absl::SimpleAtod(digits, &rounded) ? Value::Float(rounded) : subject;
}

Value Escape(const Call& call) { return EscapeHtml(call.budget, call.subject); }

constexpr NamedBuiltin kScalarFilters[] = {
    {"abs", Abs},
    {"capitalize", RecaseFilter<Casing::kCapitalized>},
    {"center", Center},
    {"d", Default},
    {"default", Default},
    {"e", Escape},
    {"escape", Escape},
    {"float", Float},
    {"format", Format},
    {"indent", Indent},
    {"int", Int},
    {"lower", RecaseFilter<Casing::kLower>},
    {"replace", ReplaceFilter},
    {"round", Round},
    {"safe", [](const Call& call) { return Stringify(call).AsSafe(); }},
    {"string", Stringify},
    {"title", RecaseFilter<Casing::kJinjaTitle>},
    {"tojson", ToJson},
    {"trim", Trim},
    {"upper", RecaseFilter<Casing::kUpper>},
};

}  // namespace

Builtin FindScalarFilter(absl::string_view name) {
  return FindIn(kScalarFilters, name);
}

}  // namespace motley::jinja
