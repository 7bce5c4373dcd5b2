#include "coordinator/chat/grammar/json_schema.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "coordinator/chat/grammar/characters.h"
#include "coordinator/chat/grammar/number_range.h"
#include "coordinator/chat/grammar/pattern.h"
#include "coordinator/chat/grammar/schema_reader.h"
#include "model/tokenizer/utf8.h"

namespace motley {
namespace grammar {
namespace {

constexpr const char* kNothing = "[]";
constexpr const char* kQuote = R"( "\"" )";
// It is bounded, so that a model cannot go on with it for ever.
constexpr const char* kSpace = R"((" " | "\n" [ \t]{0,32})?)";

// With so much work for a byte, the lines stay under kMaxGbnfBytes.
constexpr size_t kWorkOfByte = 12;

std::string AnyOf(const std::vector<std::string>& choices) {
  return choices.empty() ? kNothing : absl::StrJoin(choices, " | ");
}

// A rule stands for a demand. Equal demands share one, which ends recursion.
class Writer {
 public:
  Writer(absl::string_view schema, absl::string_view name)
      : reader_(schema), name_(name) {}

  absl::StatusOr<std::string> Write(absl::string_view pointer) && {
    space_ = absl::StrCat(" ", Define(kSpace), " ");
    comma_ = absl::StrCat(R"( ",")", space_);
    char_ = Define(std::string(kAnyJsonChar));
    const std::string body = BodyOf(reader_.DemandAt(pointer));
    AddRule(name_, body);
    while (!unwritten_.empty() && ok()) {
      const auto& [demand, name] = *unwritten_.back();
      unwritten_.pop_back();
      AddRule(name, BodyOf(demand));
    }
    RETURN_IF_ERROR(reader_.status());
    if (body != kNothing) return std::move(gbnf_);
    return absl::InvalidArgumentError(
        "The JSON Schema allows no value. Look for demands that contradict.");
  }

 private:
  bool ok() const { return reader_.status().ok(); }

  std::string NewName() { return absl::StrCat(name_, "--", names_made_++); }

  void AddRule(absl::string_view name, absl::string_view body) {
    const std::string line = absl::StrCat(name, " ::= ", body, "\n");
    if (reader_.Spend(kWorkOfByte * line.size())) gbnf_ += line;
  }

  // The name of a rule with that body.
  std::string Define(const std::string& body) {
    if (!reader_.Spend(body.size())) return kNothing;
    std::string& name = names_by_body_[body];
    if (name.empty()) AddRule(name = NewName(), body);
    return name;
  }

  std::string RuleFor(const Demand& demand) {
    if (demand.impossible || !reader_.Spend(256)) return kNothing;
    const auto [entry, is_new] = names_by_demand_.try_emplace(demand);
    if (is_new) {
      entry->second = NewName();
      unwritten_.push_back(&*entry);
    }
    return entry->second;
  }

  std::string BodyOf(const Demand& demand) {
    if (demand.impossible) return kNothing;
    std::vector<std::string> choices;
    if (!demand.branches.empty()) {
      for (const Demand& each : reader_.Alternatives(demand)) {
        choices.push_back(RuleFor(each));
      }
      return AnyOf(choices);
    }
    if (const auto values = reader_.ListedValues(demand)) {
      for (const std::string& json : *values) {
        choices.push_back(GbnfLiteral(json));
      }
      return AnyOf(choices);
    }
    const auto add = [&](const std::string& body) {
      if (body != kNothing) choices.push_back(Define(body));
    };
    const int types = reader_.TypesOf(demand);
    if ((types & kObject) != 0) add(Object(reader_.ObjectOf(demand)));
    if ((types & kArray) != 0) add(Array(reader_.ArrayOf(demand)));
    if ((types & kString) != 0) add(String(demand));
    if ((types & kInteger) != 0) {
      add(NumbersWithin(reader_.BoundsOf(demand), (types & kFraction) == 0));
    }
    if ((types & kBoolean) != 0) add(R"("true" | "false")");
    if ((types & kNull) != 0) add(R"("null")");
    return AnyOf(choices);
  }

  std::optional<std::string> Matching(absl::string_view pattern,
                                      Counts length) {
    if (pattern.empty() || !reader_.Spend(64 * pattern.size())) {
      return std::nullopt;
    }
    const auto inside = PatternToGbnf(pattern, char_, length);
    if (!inside) return std::nullopt;
    return absl::StrCat(kQuote, *inside, kQuote);
  }

  // The first of a pattern, a format and a length that can be enforced.
  std::string String(const Demand& demand) {
    const Counts length = reader_.LengthOf(demand);
    if (length.IsEmpty()) return kNothing;
    for (const std::string& pattern : reader_.PatternsOf(demand)) {
      if (auto body = Matching(pattern, length)) return *body;
    }
    return absl::StrCat(kQuote, char_, GbnfCount(length.least, length.most),
                        kQuote);
  }

  std::string Array(const ArrayShape& shape) {
    const auto [least, most] = shape.counts;
    if (shape.counts.IsEmpty()) return kNothing;
    if (shape.leading.empty()) return R"("[" "]")";
    const int leading = static_cast<int>(shape.leading.size());
    std::string rest = absl::StrCat(
        "(", comma_, RuleFor(shape.rest), ")",
        GbnfCount(std::max(least - leading, 0),
                  most == kUnbounded ? kUnbounded : most - leading));
    for (int i = leading - 1; i > 0; --i) {
      rest = Define(absl::StrCat("(", comma_, RuleFor(shape.leading[i]), " ",
                                 rest, ")", i < least ? "" : "?"));
    }
    return absl::StrCat(R"("[")", space_, "(", RuleFor(shape.leading[0]), " ",
                        rest, space_, ")", least > 0 ? "" : "?", R"( "]")");
  }

  std::string Member(absl::string_view key, const Demand& value) {
    return Define(absl::StrCat(key, R"( ":" " "? )", RuleFor(value)));
  }

  // A key that parts from all the names at a character with no other spelling.
  std::string OtherKey(const std::vector<ObjectShape::Property>& properties) {
    constexpr size_t kLongestPrefix = 64;
    std::map<absl::string_view, CharSet> followers;
    for (const auto& [name, required, value] : properties) {
      for (size_t at = 0; at < kLongestPrefix && reader_.Spend(256);) {
        CharSet& next = followers[name.substr(0, at)];
        if (at == name.size()) break;
        const Utf8Char c = CharAt(name, at);
        next.push_back({c.code, c.code});
        at += c.bytes;
      }
    }
    std::vector<std::string> choices;
    for (const auto& [prefix, next] : followers) {
      std::string opening = JsonString(prefix);
      opening.pop_back();
      choices.push_back(GbnfLiteral(opening) + " " +
                        Define(GbnfClass(Unescaped(Complement(next)))));
    }
    return absl::StrCat("(", AnyOf(choices), ") ", char_, "*", kQuote);
  }

  std::string OtherMember(const ObjectShape& shape) {
    const std::string key = shape.properties.empty()
                                ? RuleFor(shape.other_key)
                                : OtherKey(shape.properties);
    std::vector<std::string> choices;
    choices.reserve(shape.others.size());
    for (const auto& [pattern, value] : shape.others) {
      choices.push_back(Member(Matching(pattern, {}).value_or(key), value));
    }
    return Define(AnyOf(choices));
  }

  std::string Object(const ObjectShape& shape) {
    // From the last to the first: what can follow a member, and how the members
    // can begin.
    std::string rest;
    std::vector<std::string> openings;
    if (!shape.others.empty()) {
      const std::string other = OtherMember(shape);
      rest = absl::StrCat("(", comma_, other, ")*");
      openings.push_back(absl::StrCat(other, " ", rest));
    }
    bool may_be_empty = true;
    for (size_t i = shape.properties.size(); i-- > 0 && ok();) {
      const auto& [name, required, value] = shape.properties[i];
      const std::string member = Member(GbnfLiteral(JsonString(name)), value);
      if (required) openings.clear();
      may_be_empty = may_be_empty && !required;
      openings.push_back(absl::StrCat(member, " ", rest));
      rest = Define(
          absl::StrCat("(", comma_, member, required ? ") " : ")? ", rest));
    }
    return absl::StrCat(R"("{")", space_, "((", AnyOf(openings), ")", space_,
                        ")", may_be_empty ? "?" : "", R"( "}")");
  }

  SchemaReader reader_;
  const std::string name_;

  std::string space_;
  std::string comma_;
  std::string char_;
  std::map<std::string, std::string> names_by_body_;
  std::map<Demand, std::string> names_by_demand_;
  std::vector<const std::pair<const Demand, std::string>*> unwritten_;
  int names_made_ = 0;
  std::string gbnf_;
};

}  // namespace
}  // namespace grammar

absl::StatusOr<std::string> SchemaToGbnf(absl::string_view schema,
                                         absl::string_view name,
                                         absl::string_view pointer) {
  return grammar::Writer(schema, name).Write(pointer);
}

std::string GbnfLiteral(absl::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (absl::ascii_iscntrl(c)) {
      absl::StrAppend(&literal, "\\x", absl::Hex(c, absl::kZeroPad2));
      continue;
    }
    if (c == '"' || c == '\\') literal += '\\';
    literal += c;
  }
  return literal + "\"";
}

}  // namespace motley
