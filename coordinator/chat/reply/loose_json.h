// JSON as models write it. A JSON library would refuse their slips, round their
// long numbers, and not tell a broken text from an unfinished one.

#ifndef MOTLEY_COORDINATOR_CHAT_REPLY_LOOSE_JSON_H_
#define MOTLEY_COORDINATOR_CHAT_REPLY_LOOSE_JSON_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "coordinator/chat/reply/scanner.h"

namespace motley {

struct LooseJson {
  // Bits, so that they make sets.
  enum Type : uint8_t {
    kNull = 1,
    kBoolean = 2,
    kInteger = 4,
    kFraction = 8,  // A number with a point or an exponent.
    kString = 16,
    kArray = 32,
    kObject = 64,
  };
  static constexpr int kAnyType = 127;

  // The first such member of an object, or null.
  const LooseJson* Find(absl::string_view name) const;
  // Strict JSON on one line. Numbers keep their digits.
  std::string Dump() const;

  Type type = kNull;
  std::string text = "null";  // A string's value, or another scalar's JSON.
  std::vector<LooseJson> items;
  std::string key;  // If it is a member of an object.
};

// Reads one value, after any whitespace. Beyond JSON it takes single quotes,
// control characters and unknown escapes in strings, a trailing comma, True,
// False and None. Digits that are no number, such as 007, are a string. The
// outermost brace may be missing before the end or a closing tag.
//
// If it fails, `value` has the members that were complete.
bool ReadLooseJson(Scanner& in, LooseJson& value);

// Nothing unless all of `text` is one value, with every brace.
std::optional<LooseJson> ParseLooseJson(absl::string_view text);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_CHAT_REPLY_LOOSE_JSON_H_
