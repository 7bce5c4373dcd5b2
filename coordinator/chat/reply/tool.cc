#include "coordinator/chat/reply/tool.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/types/span.h"
#include "coordinator/chat/grammar/characters.h"

namespace motley {
namespace {

constexpr int kNumber = LooseJson::kInteger | LooseJson::kFraction;
// References can form circles, and fan out.
constexpr int kMaxReferenceDepth = 16;
constexpr size_t kStepsPerByte = 64;

// With Python's names, which tools made from annotations have.
constexpr std::pair<absl::string_view, int> kTypeNames[] = {
    {"null", LooseJson::kNull},       {"boolean", LooseJson::kBoolean},
    {"integer", LooseJson::kInteger}, {"number", kNumber},
    {"string", LooseJson::kString},   {"array", LooseJson::kArray},
    {"object", LooseJson::kObject},   {"bool", LooseJson::kBoolean},
    {"int", LooseJson::kInteger},     {"float", kNumber},
    {"str", LooseJson::kString},      {"list", LooseJson::kArray},
    {"dict", LooseJson::kObject}};

LooseJson StringOf(absl::string_view text) {
  return {.type = LooseJson::kString, .text = std::string(text)};
}

absl::Span<const LooseJson> ItemsOf(const LooseJson& schema,
                                    absl::string_view key) {
  const LooseJson* value = schema.Find(key);
  if (value == nullptr) return {};
  return value->items;
}

int TypesNamed(const LooseJson& type) {
  int types = 0;
  for (const auto& [name, named] : kTypeNames) {
    if (absl::EqualsIgnoreCase(type.text, name) &&
        type.type == LooseJson::kString) {
      types |= named;
    }
    for (const LooseJson& each : type.items) {
      if (absl::EqualsIgnoreCase(each.text, name)) types |= named;
    }
  }
  return types == 0 ? LooseJson::kAnyType : types;
}

void Widen(ValueRange& range, const ValueRange& other) {
  const auto takes_any_string = [](const ValueRange& each) {
    return (each.types & LooseJson::kString) != 0 && each.strings.empty();
  };
  if (takes_any_string(range) || takes_any_string(other)) {
    range.strings.clear();
  } else {
    absl::c_copy(other.strings, std::back_inserter(range.strings));
  }
  range.types |= other.types;
}

// A contradiction is ignored.
void Narrow(ValueRange& range, const ValueRange& other) {
  if ((range.types & other.types) == 0) return;
  range.types &= other.types;
  if (range.strings.empty()) range.strings = other.strings;
  if ((range.types & LooseJson::kString) == 0) range.strings.clear();
}

// Unlike grammar::SchemaReader it refuses nothing, and joins the alternatives
// of a schema where that one keeps them apart.
class ParameterReader {
 public:
  ParameterReader(const LooseJson& root, Tool& tool)
      : root_(root), tool_(tool), steps_(kStepsPerByte * tool.schema.size()) {}

  // `binding` is false inside one of several alternatives.
  void AddParameters(const LooseJson& schema, const std::string& pointer,
                     bool binding, int depth) {
    if (depth > kMaxReferenceDepth ||
        !Spend(schema.items.size() + pointer.size()))
      return;
    for (const LooseJson& property : ItemsOf(schema, "properties")) {
      Add(property, pointer, binding);
    }
    if (const LooseJson* target = Referent(schema)) {
      const std::string uri =
          grammar::PercentDecoded(schema.Find("$ref")->text);
      AddParameters(*target, uri.substr(1), binding, depth + 1);
    }
    for (const absl::string_view key : {"allOf", "anyOf", "oneOf"}) {
      int index = 0;
      for (const LooseJson& part : ItemsOf(schema, key)) {
        AddParameters(part, absl::StrCat(pointer, "/", key, "/", index++),
                      binding && key == "allOf", depth + 1);
      }
    }
    for (const LooseJson& name : ItemsOf(schema, "required")) {
      if (binding) Require(name.text);
    }
    const LooseJson* others = schema.Find("additionalProperties");
    if (others != nullptr && others->text != "false") {
      tool_.invites_others = true;
      tool_.others = RangeOf(*others, 0);
    }
  }

 private:
  // Returns whether there were so many steps left, and one.
  bool Spend(size_t steps) {
    steps_ -= std::min(steps_, steps + 1);
    return steps_ > 0;
  }

  Tool::Parameter* Find(absl::string_view name) {
    for (Tool::Parameter& each : tool_.parameters) {
      if (each.name == name) return &each;
    }
    return nullptr;
  }

  void Add(const LooseJson& property, const std::string& pointer,
           bool binding) {
    if (!Spend(tool_.parameters.size() + pointer.size() + property.key.size()))
      return;
    ValueRange range = RangeOf(property, 0);
    if (Tool::Parameter* known = Find(property.key)) {
      (binding ? Narrow : Widen)(known->range, range);
      if (!binding) known->pointer.clear();
      return;
    }
    const std::string escaped =
        absl::StrReplaceAll(property.key, {{"~", "~0"}, {"/", "~1"}});
    tool_.parameters.push_back({property.key,
                                absl::StrCat(pointer, "/properties/", escaped),
                                std::move(range)});
  }

  void Require(const std::string& name) {
    if (!Spend(tool_.parameters.size() + name.size())) return;
    if (Find(name) == nullptr) tool_.parameters.push_back({name});
    Find(name)->required = true;
  }

  const LooseJson* Referent(const LooseJson& schema) {
    const LooseJson* reference = schema.Find("$ref");
    if (reference == nullptr) return nullptr;
    const std::string& uri = reference->text;
    if (!Spend(uri.size()) || !uri.starts_with('#')) return nullptr;
    const std::string path = grammar::PercentDecoded(uri.substr(1));
    const LooseJson* at = &root_;
    for (const absl::string_view step :
         absl::StrSplit(path, '/', absl::SkipEmpty())) {
      if (!Spend(at->items.size())) return nullptr;
      size_t index = 0;
      if (at->type == LooseJson::kArray && absl::SimpleAtoi(step, &index)) {
        at = index < at->items.size() ? &at->items[index] : nullptr;
      } else {
        at = at->Find(absl::StrReplaceAll(step, {{"~1", "/"}, {"~0", "~"}}));
      }
      if (at == nullptr) break;
    }
    return at;
  }

  ValueRange RangeOfValue(const LooseJson& value) {
    if (!Spend(value.text.size())) return {};
    if (value.type == LooseJson::kString) return {value.type, {value.text}};
    return {value.type == LooseJson::kFraction ? kNumber : value.type};
  }

  ValueRange RangeOf(const LooseJson& schema, int depth) {
    ValueRange range;
    if (depth > kMaxReferenceDepth || !Spend(schema.items.size())) return range;
    const auto inner = [&](const LooseJson& part) {
      return RangeOf(part, depth + 1);
    };
    const LooseJson* type = schema.Find("type");
    if (type != nullptr && Spend(type->items.size())) {
      range.types = TypesNamed(*type);
    }
    if (const LooseJson* value = schema.Find("const")) {
      Narrow(range, RangeOfValue(*value));
    }
    if (const LooseJson* target = Referent(schema)) {
      Narrow(range, inner(*target));
    }
    for (const LooseJson& part : ItemsOf(schema, "allOf")) {
      Narrow(range, inner(part));
    }
    for (const absl::string_view key : {"enum", "anyOf", "oneOf"}) {
      ValueRange any = {.types = 0};
      for (const LooseJson& part : ItemsOf(schema, key)) {
        Widen(any, key == "enum" ? RangeOfValue(part) : inner(part));
      }
      Narrow(range, any);
    }
    const LooseJson* nullable = schema.Find("nullable");  // OpenAPI's.
    if (nullable != nullptr && nullable->text == "true") {
      range.types |= LooseJson::kNull;
    }
    return range;
  }

  const LooseJson& root_;
  Tool& tool_;
  size_t steps_;  // That are left. Without any, nothing more is learnt.
};

// Drops what keeps "+7", "007" and "7.0" from being integers in JSON.
std::string TidyNumber(absl::string_view text, bool integer) {
  text = absl::StripAsciiWhitespace(text);
  const bool negative = absl::ConsumePrefix(&text, "-");
  if (!negative) absl::ConsumePrefix(&text, "+");
  while (text.size() > 1 && text[0] == '0' && absl::ascii_isdigit(text[1])) {
    text.remove_prefix(1);
  }
  const size_t last = text.find_last_not_of('0');
  if (integer && last != text.npos && text[last] == '.') {
    text = text.substr(0, last);
  }
  return absl::StrCat(negative ? "-" : "",
                      absl::StartsWith(text, ".") ? "0" : "", text);
}

}  // namespace

LooseJson ValueRange::Interpret(absl::string_view text) const {
  const bool may_be_text = (types & LooseJson::kString) != 0;
  if (absl::c_linear_search(strings, text) ||
      (may_be_text && strings.empty() && text == "None")) {
    return StringOf(text);
  }
  std::optional<LooseJson> value = ParseLooseJson(text);
  const auto fits = [&] {
    return value && (value->type & types & ~LooseJson::kString) != 0;
  };
  if (!fits() && !may_be_text) {
    value =
        ParseLooseJson(TidyNumber(text, (types & LooseJson::kFraction) == 0));
  }
  return fits() ? *std::move(value) : StringOf(text);
}

LooseJson ValueRange::Conform(LooseJson value) const {
  if ((value.type & types) != 0) return value;
  if ((value.type & (kNumber | LooseJson::kBoolean | LooseJson::kString)) ==
      0) {
    return value;
  }
  LooseJson meant = Interpret(value.text);
  return (meant.type & types) != 0 ? std::move(meant) : std::move(value);
}

Tool Tool::FromSchema(std::string name, absl::string_view schema) {
  LooseJson root = ParseLooseJson(schema).value_or(LooseJson());
  if (root.type != LooseJson::kObject) root = {.type = LooseJson::kObject};
  std::erase_if(root.items,
                [](const LooseJson& item) { return item.key == "type"; });
  root.items.push_back(
      {.type = LooseJson::kString, .text = "object", .key = "type"});
  Tool tool = {.name = std::move(name), .schema = root.Dump()};
  ParameterReader(root, tool).AddParameters(root, "", /*binding=*/true, 0);
  return tool;
}

const ValueRange& Tool::RangeOf(absl::string_view parameter) const {
  for (const Parameter& each : parameters) {
    if (each.name == parameter) return each.range;
  }
  return others;
}

}  // namespace motley
