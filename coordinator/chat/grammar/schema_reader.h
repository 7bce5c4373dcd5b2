// What a JSON Schema asks of a value, with its references and drafts resolved.

#ifndef MOTLEY_COORDINATOR_CHAT_GRAMMAR_SCHEMA_READER_H_
#define MOTLEY_COORDINATOR_CHAT_GRAMMAR_SCHEMA_READER_H_

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "coordinator/chat/grammar/number_range.h"
#include "coordinator/chat/grammar/pattern.h"
#include "nlohmann/json_fwd.hpp"

namespace motley::grammar {

using Json = nlohmann::ordered_json;
using Schemas = std::vector<const Json*>;

// Bits, so that they make sets.
enum Type : uint8_t {
  kObject = 1,
  kArray = 2,
  kString = 4,
  kInteger = 8,
  kFraction = 16,
  kBoolean = 32,
  kNull = 64,
  kAnyType = 127,
};

// Several schemas that one value must meet. $ref and allOf add to a demand,
// anyOf makes one for each branch, and a property's demand gathers what each of
// the object's schemas says of it.
struct Demand {
  auto operator<=>(const Demand&) const = default;

  Schemas parts;     // Only their own keywords count.
  Schemas branches;  // Lists, from each of which one schema must be met.
  bool impossible = false;
};

struct ArrayShape {
  Counts counts;
  std::vector<Demand> leading;  // At least one, unless `counts.most` is 0.
  Demand rest;
};

struct ObjectShape {
  struct Property {
    absl::string_view name;
    bool required = false;
    Demand value;
  };
  struct Other {
    absl::string_view key_pattern;  // May be empty.
    Demand value;
  };

  std::vector<Property> properties;
  // The kinds of member that may follow them.
  std::vector<Other> others;
  Demand other_key;
};

// It does a fixed amount of work. After that or any other failure it finds no
// more keywords, so that its caller soon ends, and its results mean nothing.
// They point into it.
class SchemaReader {
 public:
  explicit SchemaReader(absl::string_view schema);
  ~SchemaReader();

  // InvalidArgument, for the first failure.
  const absl::Status& status() const { return status_; }
  // A unit is a key that is compared, or a byte that is read or written.
  // Returns whether all is still well.
  bool Spend(size_t work);

  // Of the part that a JSON pointer names.
  Demand DemandAt(absl::string_view pointer);

  // One of these must be met. Only for a demand with `branches`, and all that
  // follows only for one without.
  std::vector<Demand> Alternatives(Demand demand);

  // The JSON of the values that every `enum` and `const` allows, if there is
  // any such keyword.
  std::optional<std::vector<std::string>> ListedValues(const Demand& demand);
  int TypesOf(const Demand& demand);

  std::vector<Bound> BoundsOf(const Demand& demand);
  Counts LengthOf(const Demand& demand);
  // A format's comes last.
  std::vector<std::string> PatternsOf(const Demand& demand);
  ArrayShape ArrayOf(const Demand& demand);
  ObjectShape ObjectOf(const Demand& demand);

 private:
  void Fail(absl::string_view what);

  // Null or empty if the JSON is of another type.
  const Json* Field(const Json* object, absl::string_view key);
  Schemas Elements(const Json* list);
  std::vector<absl::string_view> Keys(const Json* object);
  // The values of a keyword in those parts that have it.
  Schemas Fields(const Demand& demand, absl::string_view key);

  const Json* Resolve(absl::string_view pointer);
  // Adds schemas to a demand, and passes over null ones.
  Demand With(Demand demand, Schemas more);

  int TypesNamed(const Json* name);
  std::optional<int> StatedTypes(const Demand& demand);
  std::string FormatPattern(const Demand& demand);
  Counts CountsOf(const Demand& demand, const char* least, const char* most);
  const Json* LeadingItems(const Json* part);
  Schemas ItemSchemas(const Demand& demand, size_t index);
  std::vector<ObjectShape::Property> PropertiesOf(const Demand& demand);

  const std::unique_ptr<Json> root_;
  const std::unique_ptr<const Json> any_string_;
  int64_t work_ = 0;
  absl::Status status_;
};

// `text` in quotes, as JSON writes it.
std::string JsonString(absl::string_view text);

}  // namespace motley::grammar

#endif  // MOTLEY_COORDINATOR_CHAT_GRAMMAR_SCHEMA_READER_H_
