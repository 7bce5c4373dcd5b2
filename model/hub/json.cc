#include "model/hub/json.h"

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "base/input.h"
#include "base/mapped_memory.h"
#include "base/status.h"
#include "base/units.h"
#include "nlohmann/json.hpp"

namespace motley::hub {

absl::StatusOr<Json> Json::Parse(absl::string_view text,
                                 absl::string_view source) {
  const auto damaged = [&](absl::string_view how) {
    return absl::DataLossError(
        absl::StrFormat("%s is damaged: %s. Download it again.", source, how));
  };
  if (text.size() > kMaxBytes) {
    return damaged("it has over " + FormatBytes(kMaxBytes) + " of JSON");
  }
  if (JsonNestsDeeperThan(kMaxDepth, text)) {
    return damaged(absl::StrCat("its JSON nests over ", kMaxDepth, " deep"));
  }
  try {
    return Json(std::make_shared<const nlohmann::json>(
        nlohmann::json::parse(text.begin(), text.end())));
  } catch (const nlohmann::json::parse_error& error) {
    return damaged(absl::StrCat("it is not valid JSON at byte ", error.byte));
  } catch (const nlohmann::json::out_of_range&) {
    return damaged("a number in its JSON is too large");
  }
}

absl::StatusOr<Json> Json::Read(const std::string& path) {
  ASSIGN_OR_RETURN(const MappedMemory file, MappedMemory::OfFile(path));
  if (absl::StartsWith(file.text(), "\xFF\xFE") ||
      absl::StartsWith(file.text(), "\xFE\xFF")) {
    return absl::DataLossError(path + " is not UTF-8. Save it as UTF-8.");
  }
  ASSIGN_OR_RETURN(Json json, Parse(file.text(), path));
  if (json.is_object()) return json;
  return absl::DataLossError(
      path + " is damaged: it is not a JSON object. Download it again.");
}

absl::StatusOr<Json> Json::ReadOptional(const std::string& path) {
  absl::StatusOr<Json> json = Read(path);
  if (absl::IsNotFound(json.status())) return Json();
  return json;
}

bool Json::is_null() const { return !value_ || value_->is_null(); }
bool Json::is_array() const { return value_ && value_->is_array(); }
bool Json::is_object() const { return value_ && value_->is_object(); }

Json Json::operator[](absl::string_view key) const {
  if (!is_object()) return {};
  const auto found = value_->find(std::string(key));
  return found == value_->end() ? Json() : Child(*found);
}

std::vector<Json> Json::Elements() const {
  std::vector<Json> elements;
  if (!is_array()) return elements;
  for (const auto& element : *value_) elements.push_back(Child(element));
  return elements;
}

std::vector<std::pair<absl::string_view, Json>> Json::Members() const {
  std::vector<std::pair<absl::string_view, Json>> members;
  if (!is_object()) return members;
  for (const auto& [key, value] :
       value_->get_ref<const nlohmann::json::object_t&>()) {
    members.emplace_back(key, Child(value));
  }
  return members;
}

std::optional<bool> Json::Bool() const {
  if (!value_ || !value_->is_boolean()) return std::nullopt;
  return value_->get<bool>();
}

std::optional<int64_t> Json::Int() const {
  if (!value_ || !value_->is_number_integer() ||
      (value_->is_number_unsigned() && value_->get<uint64_t>() > INT64_MAX)) {
    return std::nullopt;
  }
  return value_->get<int64_t>();
}

std::optional<double> Json::Number() const {
  if (!value_ || !value_->is_number()) return std::nullopt;
  return value_->get<double>();
}

absl::string_view Json::String() const {
  if (!value_ || !value_->is_string()) return {};
  return value_->get_ref<const std::string&>();
}

std::string Quoted(absl::string_view text) {
  return nlohmann::json(std::string(text))
      .dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true,
            nlohmann::json::error_handler_t::replace);
}

}  // namespace motley::hub
