// How any flag is declared.
//
// Only for command_line.cc, since CLI11 takes long to compile.

#ifndef MOTLEY_CLI_FLAGS_H_
#define MOTLEY_CLI_FLAGS_H_

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace motley {

// These two return a complaint, or nothing. Left to itself, CLI11 reads 0100 as
// octal, and finds "nan" within any range.
inline std::string NormalizeInteger(std::string& text) {
  int64_t number = 0;
  if (!absl::SimpleAtoi(text, &number)) {
    return absl::StrCat("\"", text, "\" is not a whole number in base 10.");
  }
  text = absl::StrCat(number);
  return "";
}

inline std::string CheckFinite(const std::string& text) {
  float number = 0;
  if (absl::SimpleAtof(text, &number) && std::isfinite(number)) return "";
  return absl::StrCat("\"", text, "\" is not a finite number.");
}

// Whether T is a Value, or an optional one.
template <typename T, typename Value>
inline constexpr bool kHolds =
    std::is_same_v<T, Value> || std::is_same_v<T, std::optional<Value>>;

// Adds a flag with one value, shown as `value_name`. If it is repeated the last
// one counts, as it does for llama-server.
template <typename T>
CLI::Option* AddFlag(CLI::App& app, const char* names, const char* value_name,
                     T& value, const char* help) {
  CLI::Option* option =
      app.add_option(names, value, help)->option_text(value_name)->take_last();
  if constexpr (kHolds<T, int> || kHolds<T, int64_t>) {
    option->transform(CLI::Validator(NormalizeInteger, ""));
  } else if constexpr (kHolds<T, float>) {
    option->check(CLI::Validator(CheckFinite, ""));
  }
  return option;
}

// At its commas. The items are trimmed, and blank ones are left out.
inline std::vector<std::string> SplitList(absl::string_view list) {
  std::vector<std::string> items;
  for (const absl::string_view item :
       absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    items.emplace_back(absl::StripAsciiWhitespace(item));
  }
  return items;
}

}  // namespace motley

#endif  // MOTLEY_CLI_FLAGS_H_
