#include "coordinator/chat/grammar/schema_reader.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/units.h"
#include "coordinator/chat/grammar/characters.h"
#include "nlohmann/json.hpp"

namespace motley::grammar {
namespace {

constexpr int64_t kMaxSchemaBytes = kMiB;
constexpr size_t kMaxDepth = 128;
constexpr int kMaxKeys = 4096;  // Of one object.
constexpr int64_t kMaxWork = 50'000'000;

struct NamedTypes {
  const char* name;
  int types;
};

constexpr NamedTypes kTypeNames[] = {
    {"object", kObject},   {"array", kArray},
    {"string", kString},   {"integer", kInteger},
    {"boolean", kBoolean}, {"number", kInteger | kFraction},
    {"null", kNull}};

// The keywords that bind, and the types that each hints at.
constexpr NamedTypes kKeywords[] = {{"type", 0},
                                    {"enum", 0},
                                    {"const", 0},
                                    {"format", 0},
                                    {"properties", kObject},
                                    {"required", kObject},
                                    {"additionalProperties", kObject},
                                    {"patternProperties", kObject},
                                    {"propertyNames", kObject},
                                    {"items", kArray},
                                    {"prefixItems", kArray},
                                    {"minItems", kArray},
                                    {"maxItems", kArray},
                                    {"pattern", kString},
                                    {"minLength", kString},
                                    {"maxLength", kString},
                                    {"minimum", kInteger | kFraction},
                                    {"maximum", kInteger | kFraction},
                                    {"exclusiveMinimum", kInteger | kFraction},
                                    {"exclusiveMaximum", kInteger | kFraction}};

// The parser takes quadratic time for an object's keys, and printing recurses.
bool HasModestShape(absl::string_view json) {
  std::vector<int> keys = {0};  // Of each open bracket.
  bool quoted = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char c = json[at];
    quoted ^= c == '"';
    if (quoted) {
      at += c == '\\';
    } else if (c == '{' || c == '[') {
      keys.push_back(0);
    } else if ((c == '}' || c == ']') && keys.size() > 1) {
      keys.pop_back();
    } else if (c == ':') {
      ++keys.back();
    }
    if (keys.size() - 1 > kMaxDepth || keys.back() > kMaxKeys) return false;
  }
  return true;
}

std::string Dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

// Empty unless it is a string.
absl::string_view TextOf(const Json* value) {
  if (value == nullptr || !value->is_string()) return "";
  return value->get_ref<const std::string&>();
}

bool IsTrue(const Json* value) {
  return value != nullptr && value->is_boolean() && value->get<bool>();
}

int TypeOf(const Json& value) {
  if (value.is_number()) {
    const auto number = value.get<double>();
    return number == std::floor(number) ? kInteger : kFraction;
  }
  if (value.is_structured()) return value.is_object() ? kObject : kArray;
  if (value.is_string()) return kString;
  return value.is_null() ? kNull : kBoolean;
}

}  // namespace

std::string JsonString(absl::string_view text) {
  return Dump(std::string(text));
}

SchemaReader::SchemaReader(absl::string_view schema)
    : root_(std::make_unique<Json>()),
      any_string_(std::make_unique<Json>(Json{{"type", "string"}})) {
  if (std::ssize(schema) > kMaxSchemaBytes || !HasModestShape(schema)) {
    Fail(absl::StrCat("is too large. It may have ", kMaxSchemaBytes, " bytes, ",
                      kMaxDepth, " levels, and ", kMaxKeys,
                      " keys in an object."));
    return;
  }
  *root_ = Json::parse(schema.begin(), schema.end(), nullptr,
                       /*allow_exceptions=*/false);
  if (root_->is_discarded()) Fail("is not valid JSON.");
  if (!root_->is_object() && !root_->is_boolean()) {
    Fail(R"(must be an object, such as {"type": "string"}.)");
  }
}

SchemaReader::~SchemaReader() = default;

void SchemaReader::Fail(absl::string_view what) {
  if (!status_.ok()) return;
  status_ = absl::InvalidArgumentError(absl::StrCat("The JSON Schema ", what));
}

bool SchemaReader::Spend(size_t work) {
  work_ += static_cast<int64_t>(work);
  if (work_ > kMaxWork) {
    Fail("makes too large a grammar. Shorten it, or combine fewer anyOf.");
  }
  return status_.ok();
}

const Json* SchemaReader::Field(const Json* object, absl::string_view key) {
  if (object == nullptr || !object->is_object() || !Spend(object->size() + 4)) {
    return nullptr;
  }
  for (const auto& [name, value] : object->get_ref<const Json::object_t&>()) {
    if (name == key) return &value;
  }
  return nullptr;
}

Schemas SchemaReader::Elements(const Json* list) {
  Schemas elements;
  if (list == nullptr || !list->is_array() || !Spend(8 * list->size())) {
    return {};
  }
  for (const Json& element : *list) elements.push_back(&element);
  return elements;
}

std::vector<absl::string_view> SchemaReader::Keys(const Json* object) {
  std::vector<absl::string_view> keys;
  if (!object->is_object() || !Spend(8 * object->size())) return {};
  for (const auto& entry : object->get_ref<const Json::object_t&>()) {
    keys.emplace_back(entry.first);
  }
  return keys;
}

Schemas SchemaReader::Fields(const Demand& demand, absl::string_view key) {
  Schemas values;
  for (const Json* part : demand.parts) {
    if (const Json* value = Field(part, key)) values.push_back(value);
  }
  return values;
}

const Json* SchemaReader::Resolve(absl::string_view pointer) {
  const Json* at = root_.get();
  absl::string_view path = pointer;
  if (!absl::ConsumePrefix(&path, "/") || !Spend(8 * path.size())) return at;
  for (absl::string_view step : absl::StrSplit(path, '/')) {
    if (at->is_array()) {
      const size_t index = ConsumeCount(step).value_or(kLargestCount);
      at = step.empty() && index < at->size() ? &(*at)[index] : nullptr;
    } else {
      at = Field(at, absl::StrReplaceAll(step, {{"~1", "/"}, {"~0", "~"}}));
    }
    if (at != nullptr) continue;
    Fail(absl::StrCat("refers to #", pointer.substr(0, 200),
                      ", which is not in it."));
    break;
  }
  return at;
}

Demand SchemaReader::With(Demand demand, Schemas more) {
  std::set<const Json*> seen(demand.parts.begin(), demand.parts.end());
  Spend(32 * (seen.size() + demand.branches.size()));
  for (size_t i = 0; i < more.size() && Spend(32); ++i) {
    const Json* schema = more[i];
    if (schema == nullptr || !seen.insert(schema).second) continue;
    demand.impossible |= schema->is_boolean() && !IsTrue(schema);
    if (std::ranges::any_of(kKeywords, [&](const NamedTypes& keyword) {
          return Field(schema, keyword.name) != nullptr;
        })) {
      demand.parts.push_back(schema);
    }
    for (const char* key : {"anyOf", "oneOf"}) {
      const Json* list = Field(schema, key);
      if (list != nullptr && list->is_array() && !list->empty() &&
          std::ranges::count(demand.branches, list) == 0) {
        demand.branches.push_back(list);
      }
    }
    // Nothing is fetched, so other references are ignored.
    const absl::string_view ref = TextOf(Field(schema, "$ref"));
    if (ref == "#" || absl::StartsWith(ref, "#/")) {
      more.push_back(Resolve(PercentDecoded(ref.substr(1))));
    }
    for (const Json* part : Elements(Field(schema, "allOf"))) {
      more.push_back(part);
    }
  }
  return demand;
}

Demand SchemaReader::DemandAt(absl::string_view pointer) {
  return With({}, {Resolve(pointer)});
}

std::vector<Demand> SchemaReader::Alternatives(Demand demand) {
  const Json* list = demand.branches.back();
  demand.branches.pop_back();
  std::vector<Demand> alternatives;
  for (const Json* branch : Elements(list)) {
    if (status_.ok()) alternatives.push_back(With(demand, {branch}));
  }
  return alternatives;
}

// --- Scalars. ---

int SchemaReader::TypesNamed(const Json* name) {
  // YAML turns the name "null" into the value.
  if (name->is_null()) return kNull;
  Spend(TextOf(name).size());
  for (const NamedTypes& known : kTypeNames) {
    if (absl::EqualsIgnoreCase(TextOf(name), known.name)) return known.types;
  }
  Fail(absl::StrCat(
      "has the type ", Dump(*name).substr(0, 80),
      ". Use object, array, string, integer, number, boolean or null."));
  return 0;
}

std::optional<int> SchemaReader::StatedTypes(const Demand& demand) {
  std::optional<int> common;
  for (const Json* part : demand.parts) {
    const Json* type = Field(part, "type");
    if (type == nullptr || type->is_null()) continue;
    int types = IsTrue(Field(part, "nullable")) ? kNull : 0;
    for (const Json* name : type->is_array() ? Elements(type) : Schemas{type}) {
      if (status_.ok()) types |= TypesNamed(name);
    }
    common = common.value_or(kAnyType) & types;
  }
  return common;
}

int SchemaReader::TypesOf(const Demand& demand) {
  if (const std::optional<int> stated = StatedTypes(demand)) return *stated;
  // Whoever lists properties wants an object, though any string would be valid.
  int types = 0;
  for (const NamedTypes& keyword : kKeywords) {
    if (!Fields(demand, keyword.name).empty()) types |= keyword.types;
  }
  if (types != 0) return types;
  return FormatPattern(demand).empty() ? kAnyType : kString;
}

std::optional<std::vector<std::string>> SchemaReader::ListedValues(
    const Demand& demand) {
  std::vector<Schemas> lists;
  for (const Json* value : Fields(demand, "const")) lists.push_back({value});
  for (const Json* list : Fields(demand, "enum")) {
    if (list->is_array()) lists.push_back(Elements(list));
  }
  if (lists.empty()) return std::nullopt;
  const int types = StatedTypes(demand).value_or(kAnyType);
  std::map<std::string, size_t> listings;
  std::vector<std::string> values;
  for (size_t i = 0; i < lists.size(); ++i) {
    for (const Json* value : lists[i]) {
      if (!status_.ok() || (TypeOf(*value) & types) == 0) continue;
      const std::string text = Dump(*value);
      Spend(64 + 8 * text.size());
      size_t& count = listings[text];
      if (count != i) continue;
      if (++count == lists.size()) values.push_back(text);
    }
  }
  return values;
}

std::vector<Bound> SchemaReader::BoundsOf(const Demand& demand) {
  std::vector<Bound> bounds;
  for (const Json* part : demand.parts) {
    for (const bool upper : {false, true}) {
      const Json* plain = Field(part, upper ? "maximum" : "minimum");
      // In draft 4 this is a switch for the other.
      const Json* strict =
          Field(part, upper ? "exclusiveMaximum" : "exclusiveMinimum");
      for (const Json* bound : {plain, strict}) {
        if (bound == nullptr || !bound->is_number()) continue;
        bounds.push_back(
            {bound->get<Exact>(), upper, bound == strict || IsTrue(strict)});
      }
    }
  }
  return bounds;
}

Counts SchemaReader::CountsOf(const Demand& demand, const char* least,
                              const char* most) {
  const auto count = [](const Json* number) {
    return static_cast<int>(
        std::clamp<double>(number->get<double>(), 0, kLargestCount));
  };
  Counts counts;
  for (const Json* value : Fields(demand, least)) {
    if (value->is_number()) counts.Narrow({.least = count(value)});
  }
  for (const Json* value : Fields(demand, most)) {
    if (value->is_number()) counts.Narrow({.most = count(value)});
  }
  return counts;
}

Counts SchemaReader::LengthOf(const Demand& demand) {
  return CountsOf(demand, "minLength", "maxLength");
}

std::string SchemaReader::FormatPattern(const Demand& demand) {
  const Schemas formats = Fields(demand, "format");
  return formats.empty() ? "" : PatternOfFormat(TextOf(formats.front()));
}

std::vector<std::string> SchemaReader::PatternsOf(const Demand& demand) {
  std::vector<std::string> patterns;
  for (const Json* pattern : Fields(demand, "pattern")) {
    if (Spend(TextOf(pattern).size())) patterns.emplace_back(TextOf(pattern));
  }
  patterns.push_back(FormatPattern(demand));
  return patterns;
}

// --- Arrays. ---

// Older drafts call these `items`, and the rest `additionalItems`.
const Json* SchemaReader::LeadingItems(const Json* part) {
  for (const char* key : {"prefixItems", "items"}) {
    const Json* list = Field(part, key);
    if (list != nullptr && list->is_array()) return list;
  }
  return nullptr;
}

Schemas SchemaReader::ItemSchemas(const Demand& demand, size_t index) {
  Schemas schemas;
  for (const Json* part : demand.parts) {
    const Json* leading = LeadingItems(part);
    const Json* item = Field(part, "items");
    if (leading != nullptr && index < leading->size()) {
      item = &(*leading)[index];
    } else if (leading != nullptr && item == leading) {
      item = Field(part, "additionalItems");
    }
    if (item != nullptr) schemas.push_back(item);
  }
  return schemas;
}

ArrayShape SchemaReader::ArrayOf(const Demand& demand) {
  Counts counts = CountsOf(demand, "minItems", "maxItems");
  int leading = 0;
  for (const Json* part : demand.parts) {
    const Json* list = LeadingItems(part);
    if (list != nullptr) leading = std::max<int>(leading, list->size());
  }
  const Schemas rest = ItemSchemas(demand, leading);
  // A tuple has no more items than it speaks of.
  if (leading > 0 && rest.empty()) {
    counts.Narrow({.most = std::max(leading, counts.least)});
  }
  leading = std::max(leading, 1);
  if (counts.most != kUnbounded) leading = std::min(leading, counts.most);

  ArrayShape shape = {.counts = counts, .rest = With({}, rest)};
  for (int i = 0; i < leading && Spend(256); ++i) {
    shape.leading.push_back(With({}, ItemSchemas(demand, i)));
  }
  return shape;
}

// --- Objects. ---

// As they are written, and then those that are only required.
std::vector<ObjectShape::Property> SchemaReader::PropertiesOf(
    const Demand& demand) {
  std::vector<ObjectShape::Property> properties;
  std::map<absl::string_view, size_t> places;
  const auto add = [&](absl::string_view name) -> ObjectShape::Property& {
    Spend(64 + 8 * name.size());
    const auto [place, is_new] = places.try_emplace(name, properties.size());
    if (is_new) properties.push_back({name});
    return properties[place->second];
  };
  for (const Json* listed : Fields(demand, "properties")) {
    for (const absl::string_view name : Keys(listed)) add(name);
  }
  for (const Json* list : Fields(demand, "required")) {
    for (const Json* name : Elements(list)) {
      if (name->is_string()) add(TextOf(name)).required = true;
    }
  }
  for (ObjectShape::Property& property : properties) {
    if (!status_.ok()) break;
    Schemas schemas;
    for (const Json* part : demand.parts) {
      const Json* schema = Field(Field(part, "properties"), property.name);
      if (schema == nullptr && Field(part, "patternProperties") == nullptr) {
        schema = Field(part, "additionalProperties");
      }
      schemas.push_back(schema);
    }
    property.value = With({}, std::move(schemas));
  }
  return properties;
}

ObjectShape SchemaReader::ObjectOf(const Demand& demand) {
  Schemas of_key = Fields(demand, "propertyNames");
  of_key.push_back(any_string_.get());
  ObjectShape shape = {.properties = PropertiesOf(demand),
                       .other_key = With({}, of_key)};
  for (const Json* patterns : Fields(demand, "patternProperties")) {
    // A key cannot be held to a pattern and also kept apart from the names.
    if (!shape.properties.empty()) return shape;
    for (const absl::string_view pattern : Keys(patterns)) {
      shape.others.push_back({pattern, With({}, {Field(patterns, pattern)})});
    }
  }
  if (!shape.others.empty()) return shape;
  // Beside listed properties, others must be asked for.
  const Schemas others = Fields(demand, "additionalProperties");
  const auto lists_some = [](const Json* list) { return !list->empty(); };
  if (!others.empty() ||
      std::ranges::none_of(Fields(demand, "properties"), lists_some)) {
    Demand value = With({}, others);
    if (!value.impossible) shape.others.push_back({"", std::move(value)});
  }
  return shape;
}

}  // namespace motley::grammar
