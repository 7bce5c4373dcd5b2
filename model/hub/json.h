// Reading JSON that comes from strangers.

#ifndef MOTLEY_MODEL_HUB_JSON_H_
#define MOTLEY_MODEL_HUB_JSON_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "nlohmann/json_fwd.hpp"

namespace motley::hub {

// A value inside an immutable document, which it keeps alive. Nothing throws:
// what is absent reads as null, and a value of another kind as nothing. Strings
// live as long as any value of their document.
class Json {
 public:
  static constexpr int64_t kMaxBytes = int64_t{128} << 20;
  static constexpr int kMaxDepth = 64;

  Json() = default;

  // A byte order mark is skipped. Errors begin with `source`.
  static absl::StatusOr<Json> Parse(absl::string_view text,
                                    absl::string_view source);
  // The file must hold an object.
  static absl::StatusOr<Json> Read(const std::string& path);
  // The same, but a missing file reads as null.
  static absl::StatusOr<Json> ReadOptional(const std::string& path);

  bool is_null() const;
  bool is_array() const;
  bool is_object() const;

  Json operator[](absl::string_view key) const;
  Json Or(const Json& other) const { return is_null() ? other : *this; }
  std::vector<Json> Elements() const;
  std::vector<std::pair<absl::string_view, Json>> Members() const;

  std::optional<bool> Bool() const;
  std::optional<int64_t> Int() const;
  std::optional<double> Number() const;
  absl::string_view String() const;  // Empty for other kinds.

 private:
  explicit Json(std::shared_ptr<const nlohmann::json> value)
      : value_(std::move(value)) {}
  Json Child(const nlohmann::json& child) const {
    return Json({value_, &child});
  }

  std::shared_ptr<const nlohmann::json> value_;
};

// `text` as a JSON string in ASCII, which is also safe to show in a terminal.
std::string Quoted(absl::string_view text);

}  // namespace motley::hub

#endif  // MOTLEY_MODEL_HUB_JSON_H_
