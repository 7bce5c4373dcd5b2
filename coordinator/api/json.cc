#include "coordinator/api/json.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace motley {
namespace {

// Walks a text before it is parsed, building nothing, to find the first fault
// or passed limit. Code that handles a value recurses into it, and finding a
// key takes time in proportion to their number.
class Checker final : public nlohmann::json_sax<Json> {
 public:
  const std::string& complaint() const { return complaint_; }

  bool null() override { return Count(); }
  bool boolean(bool /*value*/) override { return Count(); }
  bool number_integer(number_integer_t /*value*/) override { return Count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return Count(); }
  bool number_float(number_float_t /*value*/,
                    const string_t& /*text*/) override {
    return Count();
  }
  bool string(string_t& /*value*/) override { return Count(); }
  bool binary(binary_t& /*value*/) override { return Count(); }
  bool start_object(size_t /*size*/) override { return Open(); }
  bool start_array(size_t /*size*/) override { return Open(); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool key(string_t& /*name*/) override {
    return Within(++keys_.back(), kMaxJsonKeys, "keys in one object");
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    // "[its id] where and what; last read: 'any amount of the input'"
    absl::string_view message = error.what();
    message.remove_prefix(message.find(' ') + 1);
    message = message.substr(0, message.find("; last read"));
    complaint_ = absl::StrCat("is not valid JSON: ", message.substr(0, 200));
    return false;
  }

 private:
  bool Count() { return Within(++values_, kMaxJsonValues, "values"); }

  bool Open() {
    keys_.push_back(0);
    return Count() && Within(keys_.size(), kMaxJsonDepth, "levels of nesting");
  }

  bool Close() {
    keys_.pop_back();
    return true;
  }

  bool Within(size_t count, size_t limit, absl::string_view unit) {
    if (count <= limit) return true;
    complaint_ = absl::StrCat("passes the limit of ", limit, " ", unit);
    return false;
  }

  std::vector<size_t> keys_;  // Of each object or array that is open.
  size_t values_ = 0;
  std::string complaint_;
};

std::string Describe(const Json& value) {
  if (value.is_object()) return "an object";
  if (value.is_array()) return value.empty() ? "an empty list" : "a list";
  const std::string text = DumpJson(value);
  return text.size() <= 40 ? text : "a string";
}

}  // namespace

absl::StatusOr<Json> ParseJsonObject(absl::string_view text,
                                     absl::string_view what) {
  if (text.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat(what, " is empty. Send a JSON object."));
  }
  Checker checker;
  if (!Json::sax_parse(text.begin(), text.end(), &checker)) {
    return absl::InvalidArgumentError(
        absl::StrCat(what, " ", checker.complaint(), "."));
  }
  Json value = Json::parse(text.begin(), text.end());
  if (!value.is_object()) {
    return absl::InvalidArgumentError(absl::StrCat(
        what, " must be a JSON object, but is ", Describe(value), "."));
  }
  return value;
}

std::string DumpJson(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false,
                    Json::error_handler_t::replace);
}

const Json* FindField(const Json& object, const char* key) {
  const auto field = object.find(key);
  return field == object.end() || field->is_null() ? nullptr : &*field;
}

absl::Status WrongValue(absl::string_view name, absl::string_view wanted,
                        const Json& value) {
  return absl::InvalidArgumentError(absl::StrCat(
      "`", name, "` must be ", wanted, ", but is ", Describe(value), "."));
}

absl::Status ReadValue(const Json& value, absl::string_view name, bool& out) {
  if (!value.is_boolean()) return WrongValue(name, "true or false", value);
  out = value.get<bool>();
  return absl::OkStatus();
}

absl::Status ReadValue(const Json& value, absl::string_view name,
                       int64_t& out) {
  using Limits = std::numeric_limits<int64_t>;
  if (value.is_number_unsigned()) {
    out = std::min<uint64_t>(value.get<uint64_t>(), Limits::max());
  } else if (value.is_number_integer()) {
    out = value.get<int64_t>();
  } else if (value.is_number() &&
             std::trunc(value.get<double>()) == value.get<double>()) {
    const auto number = value.get<double>();
    out = number >= 0x1p63 ? Limits::max()
                           : static_cast<int64_t>(std::max(number, -0x1p63));
  } else {
    return WrongValue(name, "a whole number", value);
  }
  return absl::OkStatus();
}

absl::Status ReadValue(const Json& value, absl::string_view name, int& out) {
  int64_t wide = 0;
  RETURN_IF_ERROR(ReadValue(value, name, wide));
  out = static_cast<int>(std::clamp<int64_t>(
      wide, std::numeric_limits<int>::min(), std::numeric_limits<int>::max()));
  return absl::OkStatus();
}

absl::Status ReadValue(const Json& value, absl::string_view name, float& out) {
  if (!value.is_number()) return WrongValue(name, "a number", value);
  constexpr double kMax = std::numeric_limits<float>::max();
  out = static_cast<float>(std::clamp(value.get<double>(), -kMax, kMax));
  return absl::OkStatus();
}

absl::Status ReadValue(const Json& value, absl::string_view name,
                       std::string& out) {
  if (!value.is_string()) return WrongValue(name, "a string", value);
  out = value.get<std::string>();
  return absl::OkStatus();
}

}  // namespace motley
