#include "model/gguf/metadata.h"

#include <cstring>
#include <type_traits>

#include "absl/strings/str_format.h"
#include "base/status.h"

namespace motley {
namespace {

template <typename T>
T Take(absl::string_view& bytes) {
  T value;
  std::memcpy(&value, bytes.data(), sizeof(T));
  bytes.remove_prefix(sizeof(T));
  return value;
}

template <typename T>
T TakeNumber(ValueType type, absl::string_view& bytes) {
  switch (type) {
    case ValueType::kInt8:
      return Take<int8_t>(bytes);
    case ValueType::kUint16:
      return Take<uint16_t>(bytes);
    case ValueType::kInt16:
      return Take<int16_t>(bytes);
    case ValueType::kUint32:
      return Take<uint32_t>(bytes);
    case ValueType::kInt32:
      return Take<int32_t>(bytes);
    case ValueType::kUint64:
      return static_cast<T>(Take<uint64_t>(bytes));
    case ValueType::kInt64:
      return static_cast<T>(Take<int64_t>(bytes));
    case ValueType::kFloat32:
      return static_cast<T>(Take<float>(bytes));
    case ValueType::kFloat64:
      return static_cast<T>(Take<double>(bytes));
    default:
      return Take<uint8_t>(bytes);
  }
}

template <typename T>
constexpr bool kIsText = std::is_same_v<T, absl::string_view>;

template <typename T>
bool ReadsAs(ValueType type) {
  if (kIsText<T>) return type == ValueType::kString;
  if (type == ValueType::kFloat32 || type == ValueType::kFloat64) {
    return std::is_floating_point_v<T>;
  }
  return FixedBytesOf(type) > 0;
}

template <typename T>
absl::StatusOr<std::vector<T>> Decode(absl::string_view key,
                                      const StoredValue* value, bool is_array) {
  if (value == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the metadata key %s is missing", key));
  }
  if (value->is_array != is_array || !ReadsAs<T>(value->type)) {
    const char* number = std::is_integral_v<T> ? "whole number" : "number";
    return absl::InvalidArgumentError(
        absl::StrFormat("the metadata key %s should hold a %s%s%s", key,
                        is_array ? "list of " : "",
                        kIsText<T> ? "string" : number, is_array ? "s" : ""));
  }
  std::vector<T> elements(value->count);
  absl::string_view bytes = value->bytes;
  for (T& element : elements) {
    if constexpr (kIsText<T>) {
      const auto length = Take<uint64_t>(bytes);
      element = bytes.substr(0, length);
      bytes.remove_prefix(length);
    } else {
      element = TakeNumber<T>(value->type, bytes);
    }
  }
  return elements;
}

template <typename T>
absl::StatusOr<T> DecodeOne(absl::string_view key, const StoredValue* value,
                            const std::optional<T>& fallback) {
  if (value == nullptr && fallback) return *fallback;
  ASSIGN_OR_RETURN(const std::vector<T> one, Decode<T>(key, value, false));
  return one.front();
}

}  // namespace

int FixedBytesOf(ValueType type) {
  constexpr int kBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
  return kBytes[static_cast<int>(type)];
}

const StoredValue* Metadata::Find(absl::string_view key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? nullptr : &found->second;
}

absl::StatusOr<int64_t> Metadata::Int(absl::string_view key,
                                      std::optional<int64_t> fallback) const {
  return DecodeOne(key, Find(key), fallback);
}

absl::StatusOr<double> Metadata::Float(absl::string_view key,
                                       std::optional<double> fallback) const {
  return DecodeOne(key, Find(key), fallback);
}

absl::StatusOr<absl::string_view> Metadata::String(
    absl::string_view key, std::optional<absl::string_view> fallback) const {
  return DecodeOne(key, Find(key), fallback);
}

absl::StatusOr<std::vector<int64_t>> Metadata::Ints(
    absl::string_view key) const {
  return Decode<int64_t>(key, Find(key), true);
}

absl::StatusOr<std::vector<double>> Metadata::Floats(
    absl::string_view key) const {
  return Decode<double>(key, Find(key), true);
}

absl::StatusOr<std::vector<absl::string_view>> Metadata::Strings(
    absl::string_view key) const {
  return Decode<absl::string_view>(key, Find(key), true);
}

}  // namespace motley
