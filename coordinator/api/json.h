// Reads the JSON that clients send, and writes the JSON that they get.

#ifndef MOTLEY_COORDINATOR_API_JSON_H_
#define MOTLEY_COORDINATOR_API_JSON_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "nlohmann/json.hpp"

namespace motley {

// Ordered, because chat templates print objects in the order of their keys.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 128;
inline constexpr int kMaxJsonValues = 4'000'000;
inline constexpr int kMaxJsonKeys = 20'000;  // Of one object.

// Parses an object within those limits, skipping a byte order mark. An error
// begins with `what`, such as "The body".
absl::StatusOr<Json> ParseJsonObject(absl::string_view text,
                                     absl::string_view what);

// On one line. Invalid UTF-8 becomes U+FFFD, and numbers read back exactly.
std::string DumpJson(const Json& value);

// Null if `object` is not one, lacks `key`, or has null there.
const Json* FindField(const Json& object, const char* key);

// InvalidArgument: "`name` must be <wanted>, but is <what `value` is>."
absl::Status WrongValue(absl::string_view name, absl::string_view wanted,
                        const Json& value);

// Each converts `value`, or fails as WrongValue(). An integer may be written as
// 40.0, and one beyond the range of `out` becomes the nearest within it.
absl::Status ReadValue(const Json& value, absl::string_view name, bool& out);
absl::Status ReadValue(const Json& value, absl::string_view name, int& out);
absl::Status ReadValue(const Json& value, absl::string_view name, int64_t& out);
absl::Status ReadValue(const Json& value, absl::string_view name, float& out);
absl::Status ReadValue(const Json& value, absl::string_view name,
                       std::string& out);

// Leaves `out` alone if the field is absent or null.
template <typename T>
absl::Status ReadField(const Json& object, const char* key, T& out) {
  const Json* value = FindField(object, key);
  return value == nullptr ? absl::OkStatus() : ReadValue(*value, key, out);
}

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_API_JSON_H_
