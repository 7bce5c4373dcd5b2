#include "coordinator/chat/grammar/number_range.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/string_view.h"
#include "coordinator/chat/grammar/characters.h"

namespace motley::grammar {
namespace {

// A number, in units of its last possible decimal.
using Units = __int128_t;

constexpr int kWholeDigits = 19;
constexpr int kDecimals = 12;

Units PowerOfTen(int exponent) {
  return exponent == 0 ? 1 : 10 * PowerOfTen(exponent - 1);
}

// The least number that is not under the bound, as a reader of doubles sees it.
Units LeastFrom(Exact bound, bool exclusive, int decimals) {
  constexpr Exact kBeyond = 1e20;
  bound = std::clamp(bound, -kBeyond, kBeyond);
  // A double tells 15 digits apart.
  int used = decimals;
  while (used > 0 && std::abs(bound) * PowerOfTen(used) >= 1e15) --used;
  const Exact scale = PowerOfTen(used);
  const Exact nearest = std::round(bound * scale);
  const Exact read =
      used == 0 ? nearest
                : static_cast<double>(nearest) / static_cast<double>(scale);
  const bool under = exclusive ? read <= bound : read < bound;
  return (static_cast<Units>(nearest) + under) * PowerOfTen(decimals - used);
}

std::string DigitsOf(Units units, int count) {
  std::string digits(count, '0');
  for (; count-- > 0; units /= 10) {
    digits[count] += static_cast<char>(units % 10);
  }
  return digits;
}

bool Only(char digit, absl::string_view digits) {
  return digits.find_first_not_of(digit) == absl::string_view::npos;
}

std::string AnyDigits(int count, int decimals) {
  if (count < decimals) return "[0-9]" + GbnfCount(0, count);
  std::string whole = "[0-9]" + GbnfCount(count - decimals, count - decimals);
  if (decimals == 0) return whole;
  return absl::StrCat(whole, R"( ("." [0-9])", GbnfCount(1, decimals), ")?");
}

// The rest of a number, from `low` to `high`, which are equally long. Their
// last digits are decimals, which may be left off where 0 would do.
std::string Between(absl::string_view low, absl::string_view high,
                    int decimals) {
  const int count = static_cast<int>(low.size());
  if (count == 0) return "";
  if (Only('0', low) && Only('9', high)) return AnyDigits(count, decimals);
  const std::string zeros(count - 1, '0');
  const std::string nines(count - 1, '9');
  std::vector<std::string> choices;
  const auto add = [&](char32_t first, char32_t last, absl::string_view from,
                       absl::string_view to) {
    if (first > last) return;
    choices.push_back(GbnfClass({{first, last}}) + Between(from, to, decimals));
  };
  if (low[0] == high[0]) {
    add(low[0], low[0], low.substr(1), high.substr(1));
  } else {
    const bool low_binds = !Only('0', low.substr(1));
    const bool high_binds = !Only('9', high.substr(1));
    if (low_binds) add(low[0], low[0], low.substr(1), nines);
    add(low[0] + low_binds, high[0] - high_binds, zeros, nines);
    if (high_binds) add(high[0], high[0], zeros, high.substr(1));
  }
  return absl::StrCat(count == decimals ? R"(("." ()" : "(",
                      absl::StrJoin(choices, "|"),
                      count == decimals ? "))" : ")",
                      count <= decimals && Only('0', low) ? "?" : "");
}

// Adds a choice for each number of digits.
void AddMagnitudes(absl::string_view sign, Units low, Units high, int decimals,
                   std::vector<std::string>& choices) {
  for (int count = decimals + 1; count <= decimals + kWholeDigits; ++count) {
    const Units first =
        std::max(low, count == decimals + 1 ? 0 : PowerOfTen(count - 1));
    const Units last = std::min(high, PowerOfTen(count) - 1);
    if (first > last) continue;
    choices.push_back(absl::StrCat(
        sign,
        Between(DigitsOf(first, count), DigitsOf(last, count), decimals)));
  }
}

}  // namespace

std::string NumbersWithin(const std::vector<Bound>& bounds, bool integers) {
  if (bounds.empty()) {
    return absl::StrCat(
        R"("-"? ("0" | [1-9] [0-9])", GbnfCount(0, kWholeDigits - 1), ")",
        integers ? "" : R"( ("." [0-9]{1,20})? ([eE] [-+]? [0-9]{1,2})?)");
  }
  const int decimals = integers ? 0 : kDecimals;
  Units high = PowerOfTen(kWholeDigits + decimals) - 1;
  Units low = -high;
  for (const auto& [value, is_upper, is_exclusive] : bounds) {
    if (is_upper) {
      high = std::min(high, -LeastFrom(-value, is_exclusive, decimals));
    } else {
      low = std::max(low, LeastFrom(value, is_exclusive, decimals));
    }
  }
  std::vector<std::string> choices;
  AddMagnitudes("", low, high, decimals, choices);
  AddMagnitudes(R"("-" )", std::max<Units>(-high, 1), -low, decimals, choices);
  return choices.empty() ? "[]" : absl::StrJoin(choices, " | ");
}

}  // namespace motley::grammar
