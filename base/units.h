// Sizes: their arithmetic, and how they are shown to people.

#ifndef MOTLEY_BASE_UNITS_H_
#define MOTLEY_BASE_UNITS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace motley {

inline constexpr int64_t kKiB = int64_t{1} << 10;
inline constexpr int64_t kMiB = int64_t{1} << 20;
inline constexpr int64_t kGiB = int64_t{1} << 30;

template <typename T>
constexpr T DivideRoundingUp(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T RoundUp(T value, std::type_identity_t<T> multiple) {
  return DivideRoundingUp(value, multiple) * multiple;
}

// Of the elements of a vector or a span.
template <typename Container>
constexpr int64_t SizeInBytes(const Container& elements) {
  return static_cast<int64_t>(elements.size() * sizeof(*elements.data()));
}

// "512 bytes", "3.0 KiB", "19.7 GiB".
std::string FormatBytes(int64_t bytes);

// Reads "512M", "1.5 GiB" or "2gb", in powers of 1024. A bare number is MiB.
std::optional<int64_t> ParseBytes(std::string_view text);

}  // namespace motley

#endif  // MOTLEY_BASE_UNITS_H_
