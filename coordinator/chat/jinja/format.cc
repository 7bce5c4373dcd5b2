#include "coordinator/chat/jinja/format.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "coordinator/chat/jinja/access.h"
#include "coordinator/chat/jinja/print.h"
#include "coordinator/chat/jinja/string_algorithms.h"

namespace motley::jinja {
namespace {

constexpr int kMaxWidth = 10'000;
constexpr int kStepsPerNumber = 50;

struct Specifier {
  char fill = ' ';
  std::optional<Side> padded_side;
  int width = 0;
  std::optional<int> precision;
  char type = 's';
};

int TakeNumber(absl::string_view& rest) {
  int number = 0;
  for (; !rest.empty() && absl::ascii_isdigit(rest[0]); rest.remove_prefix(1)) {
    number = std::min(number * 10 + (rest[0] - '0'), kMaxWidth);
  }
  return number;
}

// Takes "08.3f" off the front of `rest`. Each part is optional.
void TakeWidthAndType(absl::string_view& rest, Specifier& specifier) {
  if (absl::ConsumePrefix(&rest, "0")) specifier.fill = '0';
  specifier.width = TakeNumber(rest);
  if (absl::ConsumePrefix(&rest, ".")) specifier.precision = TakeNumber(rest);
  if (rest.empty()) return;
  specifier.type = rest[0];
  rest.remove_prefix(1);
}

Value Convert(Budget& budget, const Value& value, const Specifier& specifier) {
  Text text(budget);
  if (specifier.type == 's' || specifier.type == 'r') {
    (specifier.type == 's' ? AppendString : AppendRepr)(value, text);
    if (!specifier.precision) return text;
    return GetSlice(budget, std::move(text), Value::None(),
                    Value::Int(*specifier.precision), Value::None());
  }
  budget.Spend(kStepsPerNumber);
  if (!absl::StrContains("dif", specifier.type)) {
    budget.Fail("only the formats s, r, d and f are supported");
  } else if (!value.is_number()) {
    Cannot(budget, "format a number from", value);
  } else if (specifier.type == 'f') {
    text.Append(absl::StrFormat("%.*f", specifier.precision.value_or(6),
                                value.number()));
  } else {
    // Adding zero turns -0 into +0.
    text.Append(
        value.is_integer()
            ? value.Digits()
            : absl::StrFormat("%.0f", std::trunc(value.number()) + 0.0));
  }
  return text;
}

void AppendField(const Value& value, Specifier specifier, Text& out) {
  Budget& budget = out.budget();
  const Value converted = Convert(budget, value, specifier);
  const Text& text = converted.text();
  // Zeros go between a sign and its digits.
  const size_t sign = specifier.fill == '0' && !specifier.padded_side &&
                              absl::StartsWith(text.bytes(), "-")
                          ? 1
                          : 0;
  out.Append(text, {0, sign});
  out.Append(Pad(text.Part({sign, text.size()}),
                 specifier.padded_side.value_or(Side::kLeft),
                 specifier.width - static_cast<int>(sign),
                 Text(budget, {&specifier.fill, 1}, Origin::kLiteral)));
}

// What follows the colon in "{:*>8}".
Specifier ParseBraceSpecifier(Budget& budget, absl::string_view rest,
                              const Value& value) {
  Specifier specifier;
  const size_t align = rest.substr(0, 2).find_last_of("<>^");
  if (align != kNotFound) {
    if (align == 1) specifier.fill = rest[0];
    specifier.padded_side = rest[align] == '<'   ? Side::kRight
                            : rest[align] == '>' ? Side::kLeft
                                                 : Side::kBoth;
    rest.remove_prefix(align + 1);
  } else if (!value.is_number()) {
    specifier.padded_side = Side::kRight;
  }
  TakeWidthAndType(rest, specifier);
  if (!rest.empty() ||
      (value.is_number() && specifier.precision && specifier.type != 'f')) {
    budget.Fail("a format specifier is not supported");
  }
  return specifier;
}

}  // namespace

Value FormatWithPercent(const Text& format, const Value& arguments) {
  Budget& budget = format.budget();
  const bool is_tuple =
      arguments.is(Kind::kList) && arguments.list().kind() == ListKind::kTuple;
  const size_t count = is_tuple ? arguments.list().size() : 1;
  size_t used = 0;
  Text out(budget);
  budget.SpendOnReading(format.size());
  for (size_t at = 0; at < format.size() && budget.ok();) {
    const size_t percent =
        std::min(format.bytes().find('%', at), format.size());
    out.Append(format, {at, percent});
    if (percent == format.size()) break;
    absl::string_view rest = format.bytes().substr(percent + 1);
    if (absl::ConsumePrefix(&rest, "%")) {
      out.Append(format, {percent, percent + 1});
    } else if (absl::StartsWith(rest, "(") || used < count) {
      Value value =
          is_tuple && used < count ? arguments.list()[used] : arguments;
      if (absl::ConsumePrefix(&rest, "(")) {
        const absl::string_view name = rest.substr(0, rest.find(')'));
        rest.remove_prefix(std::min(name.size() + 1, rest.size()));
        value = GetItem(budget, arguments, Text(budget, name));
      }
      Specifier specifier = {.type = '?'};
      if (absl::ConsumePrefix(&rest, "-")) specifier.padded_side = Side::kRight;
      TakeWidthAndType(rest, specifier);
      AppendField(value, specifier, out);
      ++used;
    } else {
      budget.Fail("a format has more fields than arguments");
    }
    at = format.size() - rest.size();
  }
  if (is_tuple && used < count) {
    budget.Fail("a format has more arguments than fields");
  }
  return out;
}

Value FormatWithBraces(const Call& call) {
  const Text& format = call.subject.text();
  const absl::string_view bytes = format.bytes();
  size_t next_index = 0;
  Text out(call.budget);
  for (size_t at = 0; at < bytes.size() && call.budget.ok();) {
    const size_t open = std::min(bytes.find_first_of("{}", at), bytes.size());
    out.Append(format, {at, open});
    if (open == bytes.size()) break;
    if (open + 1 < bytes.size() && bytes[open + 1] == bytes[open]) {
      out.Append(format, {open, open + 1});
      at = open + 2;
      continue;
    }
    const size_t close = bytes.find('}', open);
    if (close == open || close == kNotFound) {
      return Failure(call.budget, "a format has an unmatched brace");
    }
    absl::string_view name = bytes.substr(open + 1, close - open - 1);
    const size_t colon = name.find(':');
    const absl::string_view details =
        colon == kNotFound ? "" : name.substr(colon + 1);
    name = name.substr(0, colon);
    const bool wants_repr = absl::ConsumeSuffix(&name, "!r");
    absl::ConsumeSuffix(&name, "!s");
    size_t index = 0;
    if (!absl::SimpleAtoi(name, &index)) {
      index = name.empty() ? next_index++ : kNotFound;
    }
    const Value* value = call.Find(index, name);
    if (value == nullptr) {
      return Failure(call.budget, "a format has a field with no argument");
    }
    Specifier specifier = ParseBraceSpecifier(call.budget, details, *value);
    if (wants_repr) specifier.type = 'r';
    AppendField(*value, specifier, out);
    at = close + 1;
  }
  return out;
}

}  // namespace motley::jinja
