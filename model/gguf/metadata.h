// The keys and values at the front of a GGUF file.

#ifndef MOTLEY_MODEL_GGUF_METADATA_H_
#define MOTLEY_MODEL_GGUF_METADATA_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace motley {

// The values are GGUF's ids.
enum class ValueType : uint8_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat32,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kFloat64,
};

// The size of a number or a boolean; 0 for strings and arrays.
int FixedBytesOf(ValueType type);

// A value as the file stores it, already checked to be whole.
struct StoredValue {
  ValueType type = ValueType::kUint8;  // Of the elements, in an array.
  bool is_array = false;
  uint64_t count = 1;
  absl::string_view bytes;
};

// Looks values up and decodes them on demand. It points into the file's bytes,
// as the strings that it returns do. Safe to read from any thread.
//
// A getter fails, naming the key, if the value is of another kind, or is absent
// and has no `fallback`. Integers of any width, and booleans, read as Int; all
// of those also read as Float.
class Metadata {
 public:
  // Returns false if `key` is already there.
  bool Add(absl::string_view key, const StoredValue& value) {
    return values_.emplace(key, value).second;
  }

  // Null if there is no such key.
  const StoredValue* Find(absl::string_view key) const;
  bool Has(absl::string_view key) const { return Find(key) != nullptr; }

  absl::StatusOr<int64_t> Int(absl::string_view key,
                              std::optional<int64_t> fallback = {}) const;
  absl::StatusOr<double> Float(absl::string_view key,
                               std::optional<double> fallback = {}) const;
  absl::StatusOr<absl::string_view> String(
      absl::string_view key,
      std::optional<absl::string_view> fallback = {}) const;

  absl::StatusOr<std::vector<int64_t>> Ints(absl::string_view key) const;
  absl::StatusOr<std::vector<double>> Floats(absl::string_view key) const;
  absl::StatusOr<std::vector<absl::string_view>> Strings(
      absl::string_view key) const;

 private:
  absl::flat_hash_map<absl::string_view, StoredValue> values_;
};

}  // namespace motley

#endif  // MOTLEY_MODEL_GGUF_METADATA_H_
