// The filters, tests, methods and functions that a template can call.

#ifndef MOTLEY_COORDINATOR_CHAT_JINJA_BUILTINS_H_
#define MOTLEY_COORDINATOR_CHAT_JINJA_BUILTINS_H_

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "coordinator/chat/jinja/value.h"

namespace motley::jinja {

// The arguments of one call. A getter takes the position and the name of a
// parameter, since the template may use either.
struct Call {
  // Null if it was not given.
  const Value* Find(size_t index, absl::string_view name) const;
  const Value* FindNamed(absl::string_view name) const;

  Value Get(size_t index, absl::string_view name,
            const Value& fallback = Value::None()) const;
  bool Flag(size_t index, absl::string_view name) const {
    return Get(index, name).Truth();
  }
  // These fail the budget for another kind of argument, and still return a
  // value of their own kind. Required() and String() also fail for none given.
  int64_t Int(size_t index, absl::string_view name, int64_t fallback) const;
  Value String(size_t index, absl::string_view name) const;
  Value Required(size_t index, absl::string_view name) const;

  Budget& budget;
  Value subject;  // What is filtered or tested, or whose method this is.
  std::vector<Value> positional;
  std::vector<std::pair<Value, Value>> named;  // Each name is a string.
};

using Builtin = Value (*)(const Call& call);

struct NamedBuiltin {
  absl::string_view name;
  Builtin run;
};

// The lookups return null for an unknown name.
Builtin FindIn(absl::Span<const NamedBuiltin> table, absl::string_view name);
Builtin FindScalarFilter(absl::string_view name);
Builtin FindSequenceFilter(absl::string_view name);
Builtin FindTest(absl::string_view name);
Builtin FindMethod(Kind subject, absl::string_view name);
Builtin FindGlobal(absl::string_view name);

// Runs `builtin`, having paid for it to read each string in `call` once.
Value Invoke(Builtin builtin, const Call& call);

// These fail for an unknown name.
Value RunFilter(absl::string_view name, const Call& call);
bool RunTest(absl::string_view name, const Call& call);

// dict(...), which namespace(...) shares.
Dict DictOfArguments(const Call& call);

}  // namespace motley::jinja

#endif  // MOTLEY_COORDINATOR_CHAT_JINJA_BUILTINS_H_
